// The least that a context engine can do: keep nothing, and hand back the last twenty messages.
const id = "lossless-claw";
const transcriptSemantics = {
  currentTurnFence: "before-current-turn-entry-v1",
  turnAdvancementIdempotency: "atomic-idempotent-v1",
};

export default function register(api) {
  api.registerContextEngine(id, () => ({
    info: { id, name: "Empty", ownsCompaction: true, transcriptSemantics },
    ingest: async () => ({ ingested: false }),
    commitTurn: async () => ({ status: "committed" }),
    assemble: async ({ messages }) => ({ messages: messages.slice(-20), estimatedTokens: 2000 }),
    compact: async () => ({ ok: true, compacted: false, reason: "already under target" }),
  }));
}
