// Carrying the host's transcript to the sidecar. Hooks are only signals to catch up: this is the one way in.
import { existsSync } from "node:fs";
import { setImmediate as nextTick, setTimeout as sleep } from "node:timers/promises";
import { type Json, sdk } from "./openclaw.ts";
import { readBatch } from "./pages.ts";
import type { Sidecar } from "./sidecar.ts";

// Storing a batch of events blocks the sidecar, so while others are talking, batches are small and far between.
const BATCH = { alone: 1000, shared: 8 };
const PAUSE_MS = 3;
const SESSIONS_KEPT = 200;
const RETRY_MS = 2000;

export interface Target {
  sessionId: string;
  sessionKey?: string;
  agentId?: string;
  storePath?: string;
  window?: number;
  model?: string;
}

/** When the sidecar may save its place: a read that the host fenced, or one up to the end of a finished turn. */
export interface Reading {
  fenced?: boolean;
  terminal?: string;
  evenIfMissing?: boolean;
}

export interface Session {
  target: Target;
  file?: string;
  stored?: boolean;
  /** The host has no transcript for it: not yet, or because it is a helper run that lives in memory. */
  missing?: boolean;
  /** The cursor that the sidecar holds, once it knows the session. */
  saved?: string;
  queue: Promise<unknown>;
  turns: number;
  /** How many messages this process has had stored. */
  gained: number;
  context?: { version: string; messages: Json[] };
}

export class Transcripts {
  private readonly sidecar: Sidecar;
  private readonly sessions = new Map<string, Session>();
  private readonly owed = new Map<string, () => Promise<unknown>>();
  private timer: NodeJS.Timeout | undefined;
  private lastTurn = { sessionId: "", at: 0 };
  paused = false;

  constructor(sidecar: Sidecar) {
    this.sidecar = sidecar;
  }

  session(target: Target, file?: string): Session {
    const session = this.sessions.get(target.sessionId) ?? { target, queue: Promise.resolve(), turns: 0, gained: 0 };
    session.target = { ...session.target, ...Object.fromEntries(Object.entries(target).filter(([, value]) => value)) };
    session.file = file ?? session.file;
    this.sessions.delete(target.sessionId);
    this.sessions.set(target.sessionId, session);
    for (const [id, old] of this.sessions) {
      if (this.sessions.size <= SESSIONS_KEPT) break;
      if (!old.turns) this.sessions.delete(id);
    }
    return session;
  }

  /** The agent whose turn is running under this key, if only one is. Agents can share the key `global`. */
  agentOf(sessionKey: string): string | undefined {
    const running = [...this.sessions.values()].filter(
      ({ turns, target }) => turns && target.sessionKey === sessionKey,
    );
    return running.length === 1 ? running[0]?.target.agentId : undefined;
  }

  forgetAll(): void {
    this.sessions.clear();
  }

  /** Stores what is new. False for a session that is not stored. A failure is tried again in the background. */
  catchUp(session: Session, reading: Reading = {}): Promise<boolean> {
    const { sessionId } = session.target;
    if (reading.terminal) this.lastTurn = { sessionId, at: Date.now() };
    const done = session.queue.then(() => this.read(session, reading));
    session.queue = done.then(
      () => this.owed.delete(sessionId),
      () => this.later(sessionId, () => this.catchUp(session)),
    );
    return done;
  }

  /** Keeps trying `work` until it succeeds. */
  later(name: string, work: () => Promise<unknown>, ms = RETRY_MS): void {
    this.owed.set(name, work);
    this.timer ??= this.sidecar.host.detached(() => setTimeout(() => void this.repay(), ms).unref());
  }

  async repay(): Promise<void> {
    this.timer = undefined;
    for (const [name, work] of [...this.owed]) {
      if (this.paused) return;
      if (this.sessions.get(name)?.turns) this.later(name, work);
      else if (this.owed.delete(name)) await work().catch(() => this.later(name, work));
    }
  }

  private othersAreTalking(session: Session): boolean {
    return this.lastTurn.sessionId !== session.target.sessionId && Date.now() - this.lastTurn.at < 3000;
  }

  private async read(session: Session, reading: Reading): Promise<boolean> {
    const { readSessionTranscriptRawDelta: readPage } = await sdk();
    let saved = session.saved;
    if (session.stored !== false && saved === undefined) {
      const opened = await this.sidecar.call("bootstrap", session.target);
      session.stored = opened.stored;
      saved = opened.cursor;
    }
    if (!session.stored) return false;
    if (!readPage) return this.readFile(session);
    const from = (cursor?: string) => {
      const { sessionId, sessionKey, agentId, storePath } = session.target;
      const most = this.othersAreTalking(session) ? BATCH.shared : BATCH.alone;
      return readBatch(readPage, { sessionId, sessionKey, agentId, storePath }, cursor, most);
    };
    let batch = await from(saved);
    for (let conflicts = 0; conflicts < 8; ) {
      const { lines, cursor, more, missing } = batch;
      session.missing = missing;
      if (missing && !reading.evenIfMissing) return true;
      if (!lines.length && session.saved !== undefined && !reading.terminal) return true;
      // The next batch is read while the sidecar stores this one.
      const [reply, next] = await Promise.all([
        this.sidecar.call("ingest", { ...session.target, ...reading, saved, cursor, more, lines }, 60_000),
        more ? nextTick().then(() => from(cursor)) : undefined,
      ]);
      const finished = !reply.stale && !more;
      session.gained += reply.new ?? 0;
      saved = reply.cursor;
      if (finished || session.saved !== undefined) session.saved = saved;
      if (finished) return true;
      if (this.othersAreTalking(session)) await sleep(PAUSE_MS);
      conflicts = reply.stale ? conflicts + 1 : 0;
      batch = next && !reply.stale ? next : await from(saved);
    }
    throw new Error("Another process is writing to this session.");
  }

  /** Hosts without the cursor keep a JSON Lines file, which the sidecar reads by itself. */
  private async readFile(session: Session): Promise<boolean> {
    const file = session.file && existsSync(session.file) ? session.file : undefined;
    if (session.file && !session.file.endsWith(".jsonl")) {
      throw new Error("This OpenClaw offers neither a transcript cursor nor a transcript file. Update lossless-claw.");
    }
    for (let more = true; more; ) {
      const reply = await this.sidecar.call("ingest", { ...session.target, file, saved: session.saved }, 60_000);
      session.saved = reply.cursor;
      more = reply.more;
    }
    return true;
  }
}
