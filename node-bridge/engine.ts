// The context engine that OpenClaw sees. One is made for each turn. No hook throws, and none waits without a deadline.
import { within } from "./child.ts";
import { cutToFit } from "./fallback.ts";
import { PLUGIN_ID } from "./host.ts";
import { type Json, type Params, sdk } from "./openclaw.ts";
import type { Shared } from "./shared.ts";
import { FALLING_BACK } from "./sidecar.ts";
import type { Reading, Session } from "./transcript.ts";

const CATCH_UP_MS = 8000; // a longer history goes on being read while the turn runs on the host's own
const COMPACT_MS = 160_000;
const ONE_SHOT_SECONDS = 90;

interface Attempt {
  result: Json;
  /** The sidecar is asked again within the turn only when the turn has grown past this. */
  slack: number;
  ask?: Json;
  /** A smaller history, once the turn has needed the room. */
  cut?: Json[];
}

function modelOf({ runtimeSettings, runtimeContext, legacyParams }: Params): string | undefined {
  const context = runtimeContext ?? legacyParams;
  const provider = runtimeSettings?.model?.provider ?? context?.provider;
  const model = runtimeSettings?.model?.resolved ?? context?.modelId ?? context?.model;
  return provider && model ? `${provider}/${model}` : undefined;
}

export class Engine {
  readonly info: Json;
  private readonly shared: Shared;
  private session: Session | undefined;
  private attempt: Attempt | undefined;
  private attempts = 0;
  private caughtUp: Promise<boolean> | undefined;
  private finished = false;
  private committed = false;
  private hostMustCompact = false;

  constructor(shared: Shared) {
    this.shared = shared;
    this.info = {
      id: PLUGIN_ID,
      name: "Lossless Claw",
      ownsCompaction: true,
      // Background maintenance costs the host milliseconds to schedule, and a one-shot run exits without it.
      turnMaintenanceMode: "foreground",
      transcriptSemantics: {
        currentTurnFence: "before-current-turn-entry-v1",
        turnAdvancementIdempotency: "atomic-idempotent-v1",
      },
    };
  }

  async bootstrap(params: Params) {
    this.attempt = undefined;
    this.caughtUp = this.catchUp(this.begin(params), { fenced: true });
    return { bootstrapped: await this.caughtUp.catch(() => false) };
  }

  async ingest(params: Params) {
    return { ingested: await this.catchUp(this.open(params)).catch(() => false) };
  }

  async afterTurn(params: Params): Promise<void> {
    this.finished = true;
    await this.ingest(params);
    await this.settle(params, this.shared.isGateway ? 0 : ONE_SHOT_SECONDS);
  }

  /** Always acknowledged: the transcript is the source, so a turn that we miss now is read later. */
  async commitTurn(params: Params) {
    const session = this.open(params);
    const before = session.gained;
    this.finished = true;
    this.committed = await this.catchUp(session, { terminal: params.terminal?.entryId }).catch(() => false);
    return { status: this.committed && session.gained === before ? "duplicate" : "committed" };
  }

  async maintain(params: Params) {
    if (this.hostMustCompact && this.finished) {
      this.hostMustCompact = false;
      await this.delegate({ ...params, force: true, tokenBudget: params.runtimeContext?.tokenBudget });
    }
    if (this.committed && !this.shared.isGateway) await this.settle(params, ONE_SHOT_SECONDS);
    return { changed: false, bytesFreed: 0, rewrittenEntries: 0 };
  }

  async assemble(params: Params): Promise<Json> {
    const [attempt, limits, handed] = [this.attempt, params.runtimeSettings?.limits, params.messages ?? []];
    if (!attempt || limits?.maxOutputTokens) {
      this.attempt = await this.firstCall(params);
      return this.attempt.result;
    }
    // Within a turn the host hands back what we gave it, with its images loaded, and appends the turn itself.
    const pending = (limits?.promptTokenBudget ?? 0) - (params.tokenBudget ?? 0);
    if (pending > attempt.slack) {
      const ask = { ...attempt.ask, budget: params.tokenBudget, pending };
      const smaller = attempt.ask && (await this.context(this.open(params), ask).catch(() => undefined));
      const { result, slack } = smaller ?? { result: cutToFit(params), slack: pending };
      const loaded = (ours: Json) =>
        handed.find((theirs) => ours.__openclaw?.media && theirs.timestamp === ours.timestamp);
      const cut = result.messages.map((message: Json) => loaded(message) ?? message);
      Object.assign(attempt, { result: { ...attempt.result, ...result }, slack, cut });
    }
    return { ...attempt.result, messages: attempt.cut?.slice() ?? handed };
  }

  async compact(params: Params): Promise<Json> {
    const session = this.open(params);
    const assumed = params.compactionTarget === "budget" ? "overflow" : "manual";
    const trigger = (params.runtimeContext ?? params.legacyParams)?.trigger ?? assumed;
    const request = { ...session.target, trigger, force: params.force, instructions: params.customInstructions };
    try {
      params.abortSignal?.throwIfAborted();
      if (await this.catchUp(session, {}, COMPACT_MS / 8)) {
        const aborted = new Promise<never>((_, reject) => params.abortSignal?.addEventListener("abort", reject));
        return await Promise.race([this.shared.sidecar.call("compact", request, COMPACT_MS), aborted]);
      }
    } catch (error) {
      if (params.abortSignal?.aborted) return { ok: false, compacted: false, reason: "aborted" };
      this.shared.sidecar.complain(error, FALLING_BACK);
    }
    return this.delegate(params);
  }

  async prepareSubagentSpawn({ parentSessionKey: parentKey, childSessionKey: childKey }: Json) {
    await this.shared.linkChild(parentKey, childKey);
    return { rollback: () => this.shared.tell(`child ${childKey}`, "rollbackSubagentSpawn", { childKey }) };
  }

  async onSubagentEnded({ childSessionKey: sessionKey }: Json): Promise<void> {
    const ids = await this.shared.sidecar.call<string[]>("onSubagentEnded", { childKey: sessionKey }).catch(() => []);
    for (const sessionId of ids) await this.ingest({ sessionId, sessionKey });
  }

  /** A turn that failed, was aborted or was steered is never committed. */
  async dispose(): Promise<void> {
    const session = this.session;
    if (!session) return;
    this.session = undefined;
    session.turns--;
    if (!this.committed) await this.catchUp(session).catch(() => false);
  }

  private open(params: Params): Session {
    const { sessionId, sessionFile, runtimeContext } = params;
    const sessionKey = params.sessionKey ?? (runtimeContext ?? params.legacyParams)?.sessionKey;
    const window =
      params.messages && !sessionFile && !params.terminal
        ? undefined
        : (params.tokenBudget ?? runtimeContext?.tokenBudget);
    const { agentId, storePath } = params.sessionTarget ?? {};
    const target = { sessionId, sessionKey, agentId, storePath, window, model: modelOf(params) };
    return this.shared.transcripts.session(target, sessionFile);
  }

  private begin(params: Params): Session {
    const session = this.open(params);
    if (!this.session) session.turns++;
    this.session ??= session;
    return session;
  }

  private async catchUp(session: Session, reading: Reading = {}, ms = CATCH_UP_MS): Promise<boolean> {
    try {
      return await within(
        ms,
        this.shared.transcripts.catchUp(session, reading),
        () => new Error("A long history is still being read."),
      );
    } catch (error) {
      this.shared.sidecar.complain(error, FALLING_BACK);
      throw error;
    }
  }

  /** Has OpenClaw compact the session its own way. */
  private async delegate(params: Params): Promise<Json> {
    const compact = (await sdk()).delegateCompactionToRuntime;
    const failed = (reason: unknown) => ({ ok: false, compacted: false, reason: String(reason) });
    const result = await (compact?.(params).catch(failed) ?? failed("this OpenClaw cannot compact for a plugin"));
    if (result.compacted) return result;
    this.shared.sidecar.host.log("info", `OpenClaw did not compact ${params.sessionKey}: ${result.reason}`);
    // Any other answer to a precaution fails the user's turn, and `assemble` cuts the history to fit in any case.
    const isPrecaution = params.runtimeContext?.trigger === "budget";
    return isPrecaution ? { ok: true, compacted: false, reason: "already under target" } : result;
  }

  private async settle(params: Params, seconds: number): Promise<void> {
    await this.shared.sidecar
      .call("maintain", { ...this.open(params).target, seconds }, (seconds + 10) * 1000)
      .catch(() => {});
  }

  private async firstCall(params: Params): Promise<Attempt> {
    const [session, retry, caughtUp] = [this.begin(params), this.attempts++ > 0, this.caughtUp];
    const limits = params.runtimeSettings?.limits;
    const reserve = limits?.maxOutputTokens ?? undefined;
    const ask = {
      budget: Math.floor(params.tokenBudget ?? session.target.window ?? 128_000),
      window: reserve ? session.target.window : (limits?.promptTokenBudget ?? undefined),
      tools: params.availableTools && [...params.availableTools].filter((name, at) => !at || name.startsWith("lcm_")),
      prompt: params.prompt,
      reserve,
      retry: retry || session.file?.endsWith(".jsonl"),
    };
    this.caughtUp = undefined;
    const { buildMemorySystemPromptAddition: memoryPrompt } = await sdk();
    const { availableTools = new Set(), citationsMode, sessionKey: agentSessionKey } = params;
    // With a context engine in the slot, the host leaves the memory plugin's section for that engine to add.
    const memory = limits ? memoryPrompt?.({ availableTools, citationsMode, agentSessionKey }) : undefined;
    let stored = true;
    try {
      stored = await (caughtUp ?? this.catchUp(session, { fenced: true }));
      if (stored && !(session.missing && params.messages?.length)) {
        // A retry's history holds the turn so far, which the fence hides from reads inside the turn.
        if (retry) await this.shared.sidecar.host.detached(() => this.catchUp(session));
        const { result, slack } = await this.context(session, ask);
        const systemPromptAddition = [result.systemPromptAddition, memory].filter(Boolean).join("\n\n");
        return { result: { ...result, systemPromptAddition }, slack, ask };
      }
    } catch (error) {
      this.shared.sidecar.complain(error, FALLING_BACK);
    }
    const result = cutToFit(params);
    // As we own compaction, the host would never compact a session that we do not store.
    this.hostMustCompact = !stored && cutToFit({ ...params, tokenBudget: ask.budget * 0.8 }).isCut;
    if (this.hostMustCompact && this.shared.isGateway) this.info.turnMaintenanceMode = "background";
    return {
      result: { ...result, systemPromptAddition: memory },
      slack: (ask.budget - result.estimatedTokens) / 1.3,
    };
  }

  private async context(session: Session, ask: Json): Promise<Attempt> {
    const { sidecar } = this.shared;
    const held = session.context;
    const request = () =>
      sidecar.call("assemble", { ...session.target, ...ask, saved: session.saved, held: held?.version });
    let reply = await request();
    if (reply.stale) {
      session.saved = undefined;
      await this.catchUp(session, { fenced: ask.pending === undefined, evenIfMissing: true });
      reply = await request();
    }
    if (reply.stale) throw new Error("Another process is writing to this session.");
    const messages = [
      ...(held?.messages.slice(0, reply.keep) ?? []),
      ...reply.add.map((json: string) => JSON.parse(json)),
    ];
    session.context = { version: reply.version, messages };
    sidecar.recovered();
    const result = {
      messages: messages.map((message) => ({ ...message })), // the host may add fields
      estimatedTokens: reply.tokens,
      systemPromptAddition: reply.addition,
      contextProjection: { mode: "thread_bootstrap", epoch: reply.epoch }, // for back ends that keep their own thread
    };
    return { result, slack: reply.slack };
  }
}
