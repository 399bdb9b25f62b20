"""Reading the TypeScript plugin's database. It is never written."""

import base64
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

from lossless_claw import times
from lossless_claw.messages import Json
from lossless_claw.store.location import open_unchanged

_MESSAGE_FIELDS = {"modelApi": "api", "modelProvider": "provider", "modelId": "model"}
_RESULT_FIELDS = ("toolCallId", "toolName", "isError")


@dataclass
class PeerSummary:
    id: str
    text: str
    model: str
    seqs: list[int] = field(default_factory=list)  # of its messages; for a condensed one, of its first and last
    sources: list["PeerSummary"] = field(default_factory=list)

    @property
    def is_truncation(self) -> bool:
        return "[LCM fallback summary" in self.text or "[Truncated from" in self.text

    def ends(self) -> list[int]:
        seqs = self.seqs + [end for source in self.sources for end in source.ends()]
        return [min(seqs), max(seqs)] if seqs else []


class Peer:
    def __init__(self, path: Path, file_folders: list[Path], problems: list[str]) -> None:
        self._connection = open_unchanged(path)
        self._connection.execute("BEGIN")
        self._folders, self._problems = file_folders, problems

    def close(self) -> None:
        self._connection.close(force=True)

    def _rows(self, sql: str, *values: Any) -> Iterator[Json]:
        """By name, since older files lack some columns."""
        cursor, names = self._connection.execute(sql, values), None
        for row in cursor:
            names = names or [column[0] for column in cursor.get_description()]
            yield dict(zip(names, row, strict=True))

    def is_sound(self) -> bool:
        return all(
            self._connection.pragma("quick_check", table) == "ok"
            for table in ("messages", "message_parts", "summaries")
        )

    def conversations(self) -> list[Json]:
        last = "(SELECT ifnull(max(seq), -1) FROM messages m WHERE m.conversation_id = c.conversation_id)"
        return list(self._rows(f"SELECT *, {last} AS last FROM conversations c ORDER BY conversation_id"))

    def messages(self, conversation: int, after: int) -> Iterator[tuple[Json, Json]]:
        """Each row, with the message rebuilt from its parts."""
        rows = self._rows(
            """SELECT m.*, p.ordinal, p.text_content, p.metadata
               FROM messages m LEFT JOIN message_parts p USING (message_id)
               WHERE conversation_id = ? AND seq > ? ORDER BY seq, message_id, ordinal""",
            conversation,
            after,
        )
        for _, group in groupby(rows, lambda row: row["message_id"]):
            parts = list(group)
            yield parts[0], self._message(parts)

    def _message(self, parts: list[Json]) -> Json:
        row, metas = parts[0], [json.loads(part["metadata"] or "{}") for part in parts]
        role = metas[0].get("originalRole") or {"tool": "toolResult"}.get(row["role"], row["role"])
        message = {"role": role} | {
            name: metas[0][name] for name in _RESULT_FIELDS if name in metas[0] and role == "toolResult"
        }
        message["content"] = row["content"] if row["ordinal"] is None else self._content(parts, metas)
        message |= {ours: metas[0][theirs] for theirs, ours in _MESSAGE_FIELDS.items() if theirs in metas[0]}
        for meta in metas:
            if "topLevelReasoningField" in meta:
                message[meta["topLevelReasoningField"]] = meta.get("topLevelReasoningContent")
        return message | {"timestamp": times.from_stamp(row["created_at"]) or 0}

    def _content(self, parts: list[Json], metas: list[Json]) -> object:
        blocks = []
        for part, meta in zip(parts, metas, strict=True):
            block = meta.get("raw") or {"type": "text", "text": part["text_content"] or ""}
            if "externalizedFileId" in meta:
                data, mime = self._file(meta["externalizedFileId"])
                if data is None:
                    block = {"type": "text", "text": part["text_content"] or ""}
                elif meta.get("externalizationReason") == "large_raw_message":
                    return json.loads(data) if "json" in mime else data.decode(errors="replace")
                elif mime.startswith("image/"):
                    block = {"type": "image", "data": base64.b64encode(data).decode(), "mimeType": mime}
                else:
                    block = {"type": "text", "text": data.decode(errors="replace")}
            for name in meta.get("externalizedFileIds") or ():
                block = block | {"text": self._with_file(block.get("text") or "", name)}
            blocks.append(block)
        return blocks[0]["text"] if len(blocks) == 1 and not {"raw", "externalizedFileId"} & set(metas[0]) else blocks

    def _with_file(self, text: str, name: str) -> str:
        """Put a pasted file after its stub."""
        data, _ = self._file(name)
        stub = re.search(rf"\[LCM File: {re.escape(name)}[^\n]*", text)
        at = stub.end() if stub else len(text)
        return text if data is None else f"{text[:at]}\n{data.decode(errors='replace')}{text[at:]}"

    def _file(self, name: str) -> tuple[bytes | None, str]:
        for row in list(self._rows("SELECT storage_uri, mime_type FROM large_files WHERE file_id = ?", name)):
            for folder in self._folders:
                path = folder.joinpath(*re.split(r"[/\\]", row["storage_uri"])[-2:]).resolve()
                if path.is_relative_to(folder.resolve()) and path.is_file():
                    return path.read_bytes(), row["mime_type"] or ""
        self._problems.append(f"The large file {name} is missing from {self._folders[0]}; its description was kept.")
        return None, ""

    def summaries(self, conversation: int) -> dict[str, PeerSummary]:
        rows = self._rows("SELECT * FROM summaries WHERE conversation_id = ?", conversation)
        found = {
            row["summary_id"]: PeerSummary(row["summary_id"], row["content"], row.get("model") or "peer")
            for row in rows
        }
        for summary in found.values():
            sql = (
                "SELECT min(seq), max(seq) FROM summary_messages JOIN messages USING (message_id) WHERE summary_id = ?"
            )
            summary.seqs = [
                int(str(seq)) for row in self._connection.execute(sql, (summary.id,)) for seq in row if seq is not None
            ]
            # Its "parents" are the lower summaries that were condensed into it.
            rows = self._rows("SELECT parent_summary_id AS id FROM summary_parents WHERE summary_id = ?", summary.id)
            summary.sources = [found[row["id"]] for row in rows if row["id"] in found]
        return found

    def context_start(self, conversation: Json, summaries: dict[str, PeerSummary]) -> int:
        """The seq at which the live context begins. `/new` cleared what lies before the last hole in it."""
        number, start = conversation["conversation_id"], conversation["last"] + 1
        items = self._rows(
            "SELECT summary_id, seq FROM context_items c LEFT JOIN messages USING (message_id) "
            "WHERE c.conversation_id = ?",
            number,
        )
        ranges = [
            summaries[item["summary_id"]].ends() if item["summary_id"] in summaries else [item["seq"]] * 2
            for item in items
        ]
        for first, last in sorted((ends for ends in ranges if ends and ends[0] is not None), reverse=True):
            between = "SELECT 1 FROM messages WHERE conversation_id = ? AND seq > ? AND seq < ? LIMIT 1"
            if list(self._rows(between, number, last, start)):
                break
            start = first
        return int(start)
