// What lasts for the whole host process. OpenClaw loads this plugin several times over, so it lives on globalThis.
import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import path from "node:path";
import { Host } from "./host.ts";
import type { Api, Json } from "./openclaw.ts";
import { Sidecar } from "./sidecar.ts";
import { Transcripts } from "./transcript.ts";

// A foreground gateway restarts in the same process, so after an update it must not find the old code's objects.
const sources = readdirSync(import.meta.dirname).filter((name) => name.endsWith(".ts"));
const code = sources.map((name) => readFileSync(path.join(import.meta.dirname, name), "utf8")).join();
const KEY = Symbol.for(`lossless-claw ${createHash("sha256").update(code).digest("hex")}`);

export class Shared {
  readonly sidecar: Sidecar;
  readonly transcripts: Transcripts;
  isGateway = false;
  private unsubscribe: (() => void) | undefined;

  constructor(host: Host) {
    this.sidecar = new Sidecar(host);
    this.transcripts = new Transcripts(this.sidecar);
  }

  static for(api: Api): Shared {
    const holder = globalThis as { [KEY]?: Shared };
    holder[KEY] ??= new Shared(new Host(api));
    const shared = holder[KEY];
    if ((api.registrationMode ?? "full") === "full") {
      const changed = JSON.stringify(api.pluginConfig) !== shared.sidecar.host.settings;
      shared.sidecar.host = new Host(api);
      if (changed) void shared.restart();
    }
    return shared;
  }

  start(): void {
    this.isGateway = true;
    this.transcripts.paused = false;
    void this.transcripts.repay();
    // So that no turn waits for Python to start, or to install.
    if (this.sidecar.host.isSelected) this.sidecar.call("ping", {}).catch(() => {});
    // Slash commands and their replies reach the transcript with no hook at all.
    this.unsubscribe?.();
    this.unsubscribe = this.sidecar.host.api.runtime.events?.onSessionTranscriptUpdate?.(({ target, message }) => {
      if (!target?.sessionId || message?.provider !== "openclaw" || !this.sidecar.host.isSelected) return;
      const { sessionId, sessionKey, agentId } = target;
      const session = this.transcripts.session({ sessionId, sessionKey, agentId });
      this.transcripts.later(sessionId, () => this.transcripts.catchUp(session), 100);
    });
  }

  async stop(): Promise<void> {
    this.unsubscribe?.();
    this.unsubscribe = undefined;
    this.transcripts.paused = true;
    await this.restart();
  }

  /** Tells the sidecar something that no transcript records: now if it can, and otherwise as soon as it can. */
  async tell(name: string, method: string, params: Json): Promise<void> {
    const work = () => this.sidecar.call(method, params);
    if (this.transcripts.paused) this.transcripts.later(name, work);
    else await work().catch(() => this.transcripts.later(name, work));
  }

  linkChild(parentKey: string, childKey: string): Promise<void> {
    const agentId = this.transcripts.agentOf(parentKey);
    return this.tell(`child ${childKey}`, "prepareSubagentSpawn", { parentKey, agentId, childKey });
  }

  /** The next use starts a sidecar with the current settings. */
  private restart(): Promise<void> {
    this.transcripts.forgetAll();
    return this.sidecar.stop();
  }
}
