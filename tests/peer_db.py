"""A small database of the TypeScript plugin's shape."""

import base64
import json
from datetime import UTC, datetime

import apsw

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE conversations (
    conversation_id INTEGER PRIMARY KEY, session_id, session_key, active, archive_cause, created_at
);
CREATE TABLE messages (
    message_id INTEGER PRIMARY KEY, conversation_id, seq, role, content, created_at, transcript_entry_id
);
CREATE TABLE message_parts (message_id, ordinal, text_content, metadata);
CREATE TABLE summaries (summary_id PRIMARY KEY, conversation_id, kind, content, model);
CREATE TABLE summary_messages (summary_id, message_id, ordinal);
CREATE TABLE summary_parents (summary_id, parent_summary_id, ordinal);
CREATE TABLE context_items (conversation_id, ordinal, item_type, message_id, summary_id);
CREATE TABLE large_files (file_id, conversation_id, mime_type, storage_uri);
"""


class PeerDb:
    def __init__(self, path):
        self.path, self.sql = path, apsw.Connection(str(path))
        self.sql.execute(SCHEMA).fetchall()

    def insert(self, table, *values):
        self.sql.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", values)
        return self.sql.last_insert_rowid()

    def conversation(self, session_id, key, events):
        """Return its number and its message ids. Every fifth entry id is missing, as many are."""
        number = self.insert("conversations", None, session_id, key, 1, None, "2026-01-01 00:00:00")
        return number, [
            self.message(number, seq, e["message"], e["id"] if seq % 5 else None) for seq, e in enumerate(events, 1)
        ]

    def message(self, number, seq, message, entry_id):
        when = f"{datetime.fromtimestamp(message['timestamp'] / 1000, UTC):%Y-%m-%d %H:%M:%S}"
        row = self.insert("messages", None, number, seq, message["role"], "", when, entry_id)
        first = {"originalRole": message["role"]} | {
            key: message[key] for key in ("toolCallId", "toolName") if key in message
        }
        if isinstance(message["content"], str):
            self.insert("message_parts", row, 0, message["content"], json.dumps(first))
            return row
        for at, block in enumerate(message["content"]):
            meta = first | {"raw": block}
            if block["type"] == "image" or len(block.get("text", "")) > 20_000:
                data = base64.b64decode(block["data"]) if "data" in block else block["text"].encode()
                name, folder = f"file_{row}", self.path.parent / "lcm-files" / str(number)
                folder.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(data)
                self.insert(
                    "large_files",
                    name,
                    number,
                    block.get("mimeType", "text/plain"),
                    f"/moved/lcm-files/{number}/{name}",
                )
                meta = first | {"externalizedFileId": name, "raw": {"type": "text", "text": "stub"}}
            self.insert("message_parts", row, at, "stub", json.dumps(meta))
        return row

    def summary(self, number, name, text, sources):
        leaf = isinstance(sources[0], int)
        self.insert("summaries", name, number, "leaf" if leaf else "condensed", text, "peer/model")
        for at, source in enumerate(sources):
            self.insert("summary_messages" if leaf else "summary_parents", name, source, at)

    def context(self, number, items):
        for at, item in enumerate(items):
            self.insert(
                "context_items",
                number,
                at,
                *(("message", item, None) if isinstance(item, int) else ("summary", None, item)),
            )
