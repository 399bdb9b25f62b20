// Carrying the host's transcript to the sidecar. Hooks are only signals to catch up: this is the one way in.
import { existsSync } from "node:fs";
import { setImmediate as nextTick } from "node:timers/promises";
import { type Json, sdk } from "./openclaw.ts";
import type { Sidecar } from "./sidecar.ts";

// Reading a page blocks the host, and storing it blocks the sidecar, so pages are small while others are talking.
const PAGE = { alone: 192, shared: 12, bytes: 192_000 };
const SESSIONS_KEPT = 200;
const RETRY_MS = 2000;

export interface Target {
  sessionId: string;
  sessionKey?: string;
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

  private async read(session: Session, reading: Reading): Promise<boolean> {
    const { readSessionTranscriptRawDelta: readPage } = await sdk();
    let cursor = session.saved;
    if (session.stored !== false && cursor === undefined) {
      const opened = await this.sidecar.call("bootstrap", session.target);
      session.stored = opened.stored;
      cursor = opened.cursor;
    }
    if (!session.stored) return false;
    if (!readPage) return this.readFile(session);
    let saved = cursor;
    let maxBytes = PAGE.bytes;
    for (let restarts = 0; restarts < 8; ) {
      const { sessionId, sessionKey } = session.target;
      const shared = this.lastTurn.sessionId !== sessionId && Date.now() - this.lastTurn.at < 3000;
      const request = {
        sessionId,
        sessionKey,
        cursor: cursor || undefined,
        maxBytes,
        maxEvents: shared ? PAGE.shared : PAGE.alone,
      };
      const page = await readPage(request).catch((error): Json => {
        if (!cursor || !/Fence/.test(error?.name)) throw error;
        return { kind: "reset" }; // our place is past the running turn's prompt
      });
      if (page.kind === "reset") {
        [cursor, restarts] = [page.cursor, restarts + 1];
        continue;
      }
      session.missing = page.kind === "missing";
      if (session.missing && !reading.evenIfMissing) return true;
      if (page.kind !== "page" && !session.missing) throw new Error(`The host's transcript is ${page.kind}.`);
      const events: Json[] = page.events ?? [];
      maxBytes = page.requiredBytes ?? PAGE.bytes;
      if (!events.length && page.hasMore) {
        restarts++;
        continue;
      }
      if (!events.length && session.saved !== undefined && !reading.terminal) return true;
      const lines = events.map(({ seq, event }) => [seq, JSON.stringify(event)]);
      const place = { saved, cursor: page.cursor ?? saved, more: page.hasMore ?? false };
      const reply = await this.sidecar.call("ingest", { ...session.target, ...reading, ...place, lines }, 60_000);
      session.gained += reply.new ?? 0;
      if (!reply.stale && !page.hasMore) {
        session.saved = reply.cursor;
        return true;
      }
      [saved, cursor, restarts] = reply.stale
        ? [reply.cursor, reply.cursor, restarts + 1]
        : [reply.cursor, page.cursor, 0];
      if (session.saved !== undefined) session.saved = saved;
      await nextTick();
    }
    throw new Error("The host's transcript kept changing while it was read.");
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
