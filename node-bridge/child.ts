// One sidecar process, and JSON-RPC 2.0 with it: one message a line, with calls in both directions.
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import type { Socket } from "node:net";
import type { Json } from "./openclaw.ts";
import { PYTHON_FIX } from "./python.ts";

export class Timeout extends Error {}

/** Rejects with `error()` if `work` takes longer than `ms`. The work itself goes on. */
export function within<T>(ms: number, work: Promise<T>, error: () => Error): Promise<T> {
  let timer: NodeJS.Timeout;
  const late = new Promise<never>((_, reject) => {
    timer = setTimeout(() => reject(error()), ms);
  });
  return Promise.race([work, late]).finally(() => clearTimeout(timer));
}

type Handler = (method: string, params: Json) => unknown;

export class Child {
  /** Resolves with the cause, when the process has ended. */
  readonly ended: Promise<string>;
  private readonly process: ChildProcessWithoutNullStreams;
  private readonly calls = new Map<number, { resolve(result: unknown): void; reject(error: Error): void }>();
  private readonly handle: Handler;
  private count = 0;
  private cause: string | undefined;

  constructor(python: string, handle: Handler) {
    this.handle = handle;
    const env = { ...process.env, OPENBLAS_NUM_THREADS: "1" };
    const child = spawn(python, ["-P", "-m", "lossless_claw.rpc"], { env, windowsHide: true });
    this.process = child;
    let partial = "";
    let errors = "";
    child.stdin.on("error", () => {}); // `ended` reports it
    child.stderr.setEncoding("utf8").on("data", (chunk: string) => {
      errors = (errors + chunk).slice(-2000);
    });
    child.stdout.setEncoding("utf8").on("data", (chunk: string) => {
      const lines = chunk.split("\n"); // not readline, which also splits at U+2028
      lines[0] = partial + lines[0];
      partial = lines.pop() ?? "";
      for (const line of lines) this.receive(line);
    });
    this.ended = new Promise<string>((resolve) => {
      child.on("error", (error) => resolve(`Cannot run Python at ${python} (${error.message}). ${PYTHON_FIX}`));
      child.on("exit", async (code, signal) => {
        if (code) await new Promise((done) => setTimeout(done, 50)); // for the last of its standard error
        const last = errors.trim().split("\n").at(-1);
        resolve(
          code
            ? `The sidecar on ${python} failed (${last}). ${PYTHON_FIX}`
            : `The sidecar ended (${signal ?? "exit 0"}).`,
        );
      });
    }).then((cause) => {
      this.cause = cause;
      for (const call of this.calls.values()) call.reject(new Error(cause));
      return cause;
    });
    // An idle sidecar must not keep the host alive. It exits when its standard input closes.
    for (const handle of [child, child.stdin, child.stdout, child.stderr]) (handle as Socket).unref?.();
  }

  call<T>(method: string, params: Json, ms: number): Promise<T> {
    if (this.cause) return Promise.reject(new Error(this.cause));
    const id = ++this.count;
    const reply = new Promise<unknown>((resolve, reject) => {
      this.calls.set(id, { resolve, reject });
      this.send({ id, method, params });
    });
    const late = () => new Timeout("The sidecar did not answer in time.");
    return within(ms, reply as Promise<T>, late).finally(() => this.calls.delete(id));
  }

  async stop(graceMs: number): Promise<void> {
    this.process.stdin.end();
    await within(graceMs, this.ended, () => new Timeout()).catch(() => this.process.kill("SIGKILL"));
  }

  private send(message: Json): void {
    this.process.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  }

  private async receive(line: string): Promise<void> {
    let id: number | undefined;
    try {
      const message = JSON.parse(line);
      if (!message.method) {
        const call = this.calls.get(message.id);
        return message.error
          ? call?.reject(new Error(message.error.data ?? message.error.message))
          : call?.resolve(message.result);
      }
      id = message.id;
      const result = await this.handle(message.method, message.params);
      if (id !== undefined) this.send({ id, result });
    } catch (error) {
      if (id !== undefined)
        this.send({ id, error: { code: (error as Json).rpcCode ?? -32000, message: String(error) } });
    }
  }
}
