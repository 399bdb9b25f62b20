"""Transcript lines, from the host's cursor or from a file, as entries to store."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path

from lossless_claw import times
from lossless_claw.errors import InputError
from lossless_claw.messages import Json, field, json_bytes, to_json

MAX_LINE_CHARS = 32 * 2**20
MAX_NESTING = 200
_HEAD_FIELD = re.compile(r'"(id|parentId)": ?"([^"\\]{1,200})"')
_UNDECODED = re.compile("[\udc80-\udcff]")


class LimitError(InputError):
    pass


@dataclass(slots=True)
class Entry:
    id: str
    event: Json
    line: str
    refused: str = ""  # why the line was replaced by a notice


def time_of(event: Json) -> int | None:
    return times.from_stamp(field(event, "message", "timestamp")) or times.from_stamp(event.get("timestamp"))


def fingerprint(text: str) -> int:
    return int.from_bytes(blake2b(json_bytes(text), digest_size=8).digest(), signed=True)


def message_in(event: Json) -> Json | None:
    """The message that an event stands for, as the host would show it."""
    match event.get("type"):
        case "message":
            message = event.get("message")
            return message if isinstance(message, dict) else None
        case "custom_message":
            kept = ("customType", "content", "display", "details", "excludeFromContext")
            made = {"role": "custom"} | {name: event[name] for name in kept if name in event}
        case "branch_summary":
            made = {"role": "branchSummary", "summary": event.get("summary")}
        case "compaction":
            made = {"role": "compactionSummary", "summary": event.get("summary")}
        case _:
            return None
    return made | {"timestamp": times.from_stamp(event.get("timestamp")) or 0}


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a JSON number")
    return number


_decode = json.JSONDecoder(parse_constant=_finite, parse_float=_finite).decode


def _too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        nests = [item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)]
        if not (level := [child for nest in nests for child in nest]):
            return False
    return True


def _parse(line: str) -> Json:
    if len(line) > MAX_LINE_CHARS:
        raise LimitError(f"it has {len(line):,} characters, and the limit is {MAX_LINE_CHARS:,}")
    try:
        event = _decode(line)
        if len(line) > 2 * MAX_NESTING and line.count("{") + line.count("[") >= MAX_NESTING and _too_deep(event):
            raise RecursionError
    except RecursionError:
        raise LimitError(f"its JSON is nested more than {MAX_NESTING} deep") from None
    except ValueError as error:
        raise InputError(f"it is not JSON ({str(error).replace('line 1 ', '')})") from None
    if not isinstance(event, dict) or not isinstance(event.get("type"), str):
        raise InputError('it is not a transcript event: expected an object with a "type"')
    message = event.get("message")
    if event["type"] == "message" and not (isinstance(message, dict) and isinstance(message.get("role"), str)):
        raise InputError('its "message" has no "role"')
    return event


def read_entry(line: str, position: int) -> Entry:
    """Parse one line. One without an id is known by its position."""
    event = _parse(line)
    return Entry(str(event.get("id") or event.get("lcmEntry") or f"#{position}"), event, line.strip())


def refusal(line: str, error: InputError) -> Entry:
    """A notice that takes the place of a line from the host that cannot be stored."""
    named = dict(reversed(_HEAD_FIELD.findall(line[:2000])))
    event = {"type": "custom_message", "id": str(fingerprint(line[:2000])), **named, "customType": "lcm.refused"}
    event["content"] = f"[A message at this point was not stored: {error}.]"
    return Entry(event["id"], event, to_json(event), str(error))


def read_lines(lines: list[tuple[int, str]]) -> Iterator[Entry]:
    """Entries from the host, each line with its position. A bad line never holds up those after it."""
    for position, line in lines:
        try:
            yield read_entry(line, position)
        except InputError as error:
            yield refusal(line, error)


@dataclass(slots=True)
class FilePlace:
    """How far a file has been read, in bytes, lines, and entries since the last session header."""

    offset: int = 0
    line: int = 0
    position: int = 0


def read_file(path: Path, place: FilePlace, *, growing: bool = False) -> Iterator[Entry | InputError]:
    """Entries of a JSON Lines file, with an error for each bad line. `place` follows along."""
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        file.seek(place.offset)
        for raw in file:
            if growing and not raw.endswith("\n"):
                return  # the host is still writing this line
            place.offset += len(raw.encode("utf-8", "surrogateescape"))
            place.line += 1
            if not (line := raw.strip("\ufeff\x1a \t\r\n")):
                continue
            place.position += 1
            try:
                if not line.isascii() and _UNDECODED.search(line):
                    raise InputError("it is not UTF-8; save the file as UTF-8")
                entry = read_entry(line, place.position)
            except InputError as error:
                yield InputError(f"{path}:{place.line}: line skipped: {error}")
                continue
            if entry.event["type"] == "session":
                place.position = 0
            yield entry
