"""The storage format. A released migration is never edited: add another. See docs/protocol.md."""

APPLICATION_ID = 0x4C434D50  # "LCMP"

# Event bodies are zstd frames that use these bytes as their dictionary, so they can never change.
DICTIONARY = (
    b'{"type":"custom","customType":"openclaw.cache-ttl","data":{"prunedToolResults":[],'
    b'"ambiguousToolResultBaseKeys":[],"frozenToolResults":[{"key":"tool:","sourceHash":"'
    b'{"type":"thinking_level_change","thinkingLevel":"off","id":"'
    b'"message":{"role":"user","content":"","timestamp":17,"idempotencyKey":":user","__openclaw":{"senderIsOwner":true,'
    b'"senderId":"","senderName":"","transport":{"clients":[{"id":"gateway-client","mode":"backend"}]}}}}'
    b'"api":"anthropic-messages","provider":"anthropic","model":"claude-"api":"openai-responses","provider":"openai",'
    b'"api":"openai-completions","provider":"","model":"","usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,'
    b'"contextUsage":{"state":"available","promptTokens":0,'
    b'"totalTokens":0,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},'
    b'"stopReason":"toolUse","timestamp":17"stopReason":"stop","timestamp":17,"responseId":"","__openclaw":{"runId":"'
    b'"message":{"role":"toolResult","toolCallId":"call_","toolName":"read","content":[{"type":"text","text":"'
    b'"}],"details":{},"isError":false,"timestamp":17'
    b'{"type":"thinking","thinking":"","thinkingSignature":""},'
    b'{"type":"toolCall","id":"call_","name":"exec","arguments":{"command":"","path":"'
    b'"message":{"role":"user","content":[{"type":"text","text":"'
    b'{"type":"message","id":"","parentId":"","timestamp":"2027-01-01T00:00:00.000Z",'
    b'"message":{"role":"assistant","content":[{"type":"text","text":"'
)

# Derived from the rest, and rebuilt when damaged.
INDEX = """
CREATE VIRTUAL TABLE search USING fts5(terms, content='', contentless_delete=1, detail=none, tokenize='ascii');
CREATE TABLE words (word TEXT PRIMARY KEY) WITHOUT ROWID;
"""

MIGRATIONS = [
    """
    CREATE TABLE sessions (
        n INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, key TEXT NOT NULL, source TEXT, state TEXT,
        header TEXT, created INT, updated INT, revision INT,
        cursor TEXT, seen INT, head INT, tip INT, tip_entry INT, anchor INT, floor INT, base INT,
        origin INT, inherited INT, adopting INT, reach INT, guest INT,
        messages INT, tokens INT, reported INT, cached INT, unindexed INT, embedded INT, profile TEXT, focus TEXT
    );
    CREATE INDEX sessions_by_key ON sessions (key);
    CREATE INDEX sessions_unindexed ON sessions (n) WHERE unindexed > 0;

    CREATE TABLE children (key TEXT PRIMARY KEY, parent INT NOT NULL, created INT NOT NULL);
    CREATE INDEX children_by_parent ON children (parent);

    CREATE TABLE events (
        key INTEGER PRIMARY KEY, entry INT NOT NULL, parent INT, role INT NOT NULL, hidden INT NOT NULL,
        time INT NOT NULL, tokens INT NOT NULL, size INT NOT NULL, context INT, body BLOB
    );
    CREATE INDEX events_by_entry ON events (entry);
    CREATE INDEX events_by_time ON events (key >> 24, time);

    CREATE TABLE summaries (
        id TEXT PRIMARY KEY, session INT NOT NULL, first INT NOT NULL, last INT NOT NULL, depth INT NOT NULL,
        parent TEXT, since INT, until INT, messages INT, tokens INT, size INT,
        model TEXT, due INT, instructions TEXT, pointers TEXT, text TEXT
    );
    CREATE UNIQUE INDEX summaries_by_end ON summaries (session, last, depth);
    CREATE INDEX summaries_by_parent ON summaries (parent, session, first);
    CREATE INDEX summaries_by_kind ON summaries (depth, model, session);
    CREATE INDEX summaries_due ON summaries (session, last) WHERE due;

    CREATE TABLE publications (session INTEGER PRIMARY KEY, layout TEXT NOT NULL);
    CREATE TABLE notes (key INTEGER PRIMARY KEY, text TEXT NOT NULL);
    CREATE TABLE vectors (passage INTEGER PRIMARY KEY, vector BLOB NOT NULL);
    CREATE TABLE media (key INT NOT NULL, name TEXT NOT NULL, type TEXT, data BLOB, UNIQUE (key, name));
    CREATE TABLE forgotten (digest INTEGER PRIMARY KEY);
    CREATE TABLE spend (
        day TEXT, model TEXT, calls INT, failures INT, input INT, output INT, cost REAL, PRIMARY KEY (day, model)
    );
    CREATE TABLE calls (time INT, purpose TEXT, model TEXT, input INT, cached INT, output INT, cost REAL, error TEXT);
    CREATE TABLE leases (name TEXT PRIMARY KEY, owner TEXT NOT NULL, expires INT NOT NULL);
    CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    """
    + INDEX,
]
