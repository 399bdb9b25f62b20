// Reading the host's transcript from a cursor, a small page at a time, as each read blocks the host.
import { setImmediate as nextTick } from "node:timers/promises";
import type { Json, Sdk } from "./openclaw.ts";

const PAGE = { events: 200, bytes: 128_000 };
const BATCH_BYTES = 600_000;
const MOST_RESTARTS = 8;

export interface Batch {
  /** Each event as JSON text, with its position. */
  lines: [number, string][];
  cursor?: string;
  more: boolean;
  /** The host has no transcript for this session. */
  missing: boolean;
}

/** About `most` events. */
export async function readBatch(
  readPage: NonNullable<Sdk["readSessionTranscriptRawDelta"]>,
  target: Json,
  cursor: string | undefined,
  most: number,
): Promise<Batch> {
  const lines: Batch["lines"] = [];
  let [bytes, maxBytes] = [0, PAGE.bytes];
  for (let restarts = 0; restarts < MOST_RESTARTS; await nextTick()) {
    const request = { ...target, cursor: cursor || undefined, maxBytes, maxEvents: Math.min(most, PAGE.events) };
    const page = await readPage(request).catch((error): Json => {
      if (!cursor || !/Fence/.test(error?.name)) throw error;
      return { kind: "reset" }; // our place is past the running turn's prompt
    });
    if (page.kind === "missing") return { lines, cursor, more: false, missing: true };
    if (page.kind !== "page" && page.kind !== "reset") throw new Error(`The host's transcript is ${page.kind}.`);
    [cursor, maxBytes] = [page.cursor, page.requiredBytes ?? PAGE.bytes];
    restarts = page.events?.length ? 0 : restarts + 1;
    for (const { seq, event } of page.events ?? []) {
      const line = JSON.stringify(event);
      lines.push([seq, line]);
      bytes += line.length;
    }
    const isFull = lines.length >= most || bytes >= BATCH_BYTES;
    if (page.kind === "page" && (isFull || !page.hasMore)) return { lines, cursor, more: page.hasMore, missing: false };
  }
  throw new Error("The host's transcript kept changing while it was read.");
}
