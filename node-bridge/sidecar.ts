// Keeping one sidecar running: started on first use, and again, with back-off, after it fails.
import { Child, Timeout, within } from "./child.ts";
import type { Host } from "./host.ts";
import type { Json } from "./openclaw.ts";
import { findPython } from "./python.ts";

const PROTOCOL = 1;
const START_MS = 20_000;
const CALL_MS = 10_000;
const LONGEST_PAUSE_MS = 30_000;
export const FALLING_BACK = "The agent goes on with OpenClaw's own history, and the turns are stored afterwards.";

export class Sidecar {
  host: Host;
  private child: Child | undefined;
  private starting: Promise<Child> | undefined;
  /** While set, calls fail at once with this cause, so that no turn waits. */
  private down: { cause: string; until: number } | undefined;
  private failures = 0;
  private stops = 0;
  private lastExit = "";
  private readonly told = new Set<string>();

  constructor(host: Host) {
    this.host = host;
  }

  async call<T = Json>(method: string, params: Json, ms = CALL_MS): Promise<T> {
    const child = await this.ready();
    try {
      return await child.call<T>(method, params, ms);
    } catch (error) {
      if (error instanceof Timeout) void this.probe(child);
      throw error;
    }
  }

  /** Logs each cause once, until things work again. */
  complain(error: unknown, consequence: string): void {
    const cause = error instanceof Error ? error.message : String(error);
    if (!this.told.has(cause)) this.host.log("warn", `${cause} ${consequence}`);
    this.told.add(cause);
  }

  recovered(): void {
    if (this.told.size) this.host.log("info", "Working again; what was missed has been stored.");
    this.told.clear();
    this.failures = 0;
  }

  async stop(): Promise<void> {
    const child = this.child;
    this.stops++;
    this.child = this.starting = this.down = undefined;
    await child?.stop(5000);
  }

  private async ready(): Promise<Child> {
    if (this.down && Date.now() < this.down.until) throw new Error(this.down.cause);
    if (this.child && !this.starting) return this.child;
    return new Promise<Child>((resolve, reject) => {
      const onInstall = (what: string) => {
        this.down = { cause: what, until: Number.POSITIVE_INFINITY };
        reject(new Error(what));
      };
      this.starting ??= this.host.detached(() => this.start(onInstall));
      within(START_MS, this.starting, () => new Error("The sidecar is slow to start.")).then(resolve, reject);
    });
  }

  private async start(onInstall: (what: string) => void): Promise<Child> {
    const stops = this.stops;
    const isWanted = () => stops === this.stops;
    let child: Child | undefined;
    try {
      const python = await findPython(this.host, (what) => isWanted() && onInstall(what));
      if (!isWanted()) throw new Error("The sidecar was stopped as it started.");
      const started = new Child(python, (method, params) =>
        method === "log" ? this.host.log(params.level, params.text) : this.host.answer(method, params),
      );
      this.child = child = started;
      const { api, stateDir } = this.host;
      const settings = { config: api.pluginConfig ?? {}, stateDir, hostVersion: api.runtime.version };
      await child.call("initialize", { protocol: PROTOCOL, lastExit: this.lastExit, ...settings }, 3 * START_MS);
      if (this.down?.until === Number.POSITIVE_INFINITY) this.host.log("info", "The Python environment is ready.");
      this.down = undefined;
      this.lastExit = "";
      void child.ended.then((cause) => this.crashed(started, cause));
      return child;
    } catch (error) {
      if (!isWanted()) throw error;
      this.child = undefined;
      void child?.stop(1000);
      this.complain(error, FALLING_BACK); // after a long install, no hook is waiting to say so
      this.pause((error as Error).message);
      throw error;
    } finally {
      if (isWanted()) this.starting = undefined;
    }
  }

  private crashed(child: Child, cause: string): void {
    if (this.child !== child) return; // it was stopped
    this.child = this.down = undefined;
    this.lastExit = cause;
    this.complain(cause, "It restarts by itself, and nothing is lost.");
    if (this.failures < 3) this.failures++;
    else this.pause(cause);
  }

  private pause(cause: string): void {
    this.down = { cause, until: Date.now() + Math.min(LONGEST_PAUSE_MS, 250 * 2 ** this.failures++) };
  }

  /** After a timeout: a sidecar that was only busy is kept, and one that is stuck is replaced. */
  private async probe(child: Child): Promise<void> {
    if (this.down) return;
    this.down = { cause: "The sidecar did not answer in time.", until: Number.POSITIVE_INFINITY };
    await child.call("ping", {}, 3 * CALL_MS).catch(() => child.stop(0));
    if (this.child === child) this.down = undefined;
  }
}
