"""Exact strings under a summary, found by code, so that the agent knows what to search for."""

import json
import re
from collections import Counter
from collections.abc import Iterable

from lossless_claw import messages, tokens
from lossless_claw.config import Settings
from lossless_claw.messages import Role, to_json
from lossless_claw.store.events import Stored
from lossless_claw.summarize import source

Pointers = dict[str, Counter[str]]

HEADING = "\n\nSearch for:\n"
KINDS = {"edited": 80, "errors": 5, "urls": 6, "commands": 6, "paths": 12, "names": 16}  # the most that are kept
_TOKEN = re.compile(r"[\w~@:/\\.+=?&%#-]{5,}", re.ASCII)
_ENDINGS = "[cm]?[jt]sx?|py|rs|go|java|[ch]|cpp|rb|sh|sql|md|txt|json|toml|ya?ml|csv|html|css|pdf|docx|xlsx|png|jpg"
_SHAPES = {
    "urls": re.compile(r"https?://\S+"),
    "paths": re.compile(r"[\w~@:.-]*(?:[/\\][\w@.-]+)+\.\w{1,8}|~?(?:/[\w@.-]+){2,}|[\w-]+\.(?:" + _ENDINGS + ")"),
    "names": re.compile(r"(?=.*(?:[a-z][A-Z]|[^\W_]_[^\W_]|[A-Z]-?\d))[A-Za-z][\w-]{4,60}"),
}
_PLAIN = re.compile("[A-Za-z][a-z]*[.:?]?")
_WRITES = re.compile("edit|write|patch|replace|create", re.IGNORECASE)
_PATCHED = re.compile(r"^(?:\w+: )?\*\*\* (?:Add|Update|Delete) File: (.+)$", re.MULTILINE)


def _empty() -> Pointers:
    return {kind: Counter() for kind in KINDS}


def _scan(text: str, found: Pointers) -> None:
    for token in dict.fromkeys(_TOKEN.findall(text)):
        if len(token) < 200 and not _PLAIN.fullmatch(token):
            token = token.rstrip(".:?")
            if kind := next((kind for kind, shape in _SHAPES.items() if shape.fullmatch(token)), None):
                found[kind][token] += 1


def extract(chunk: Iterable[Stored], settings: Settings) -> Pointers:
    found = _empty()
    for stored in chunk:
        message = stored.message
        if stored.role in (Role.USER, Role.ASSISTANT):
            _scan(source.said(message, settings), found)
        elif stored.role == Role.TOOL and message.get("isError"):
            lines = source.said(message, settings)[:20_000].splitlines()
            found["errors"].update(
                line.strip()[:120] for line in (list(filter(source.ERROR.search, lines)) or lines)[:1]
            )
        for call in messages.tool_calls(message):
            arguments, writes = messages.arguments(call), _WRITES.search(str(call.get("name")))
            path = arguments.get("path") or arguments.get("file_path") or arguments.get("filePath")
            if isinstance(path, str) and len(path) < 300:
                found["edited" if writes else "paths"][path] += 1
            if writes:
                found["edited"].update(name[:300] for name in _PATCHED.findall(messages.call_text(call)))
            if isinstance(command := arguments.get("command"), str):
                found["commands"].update(messages.replace_base64(command[:400]).strip()[:100].splitlines()[:1])
            if isinstance(url := arguments.get("url"), str) and len(url) < 200:
                found["urls"][url] += 1
    return found


def merge(saved: Iterable[str]) -> Pointers:
    found = _empty()
    for pointers in saved:
        for kind, counts in json.loads(pointers).items():
            found[kind].update(counts)
    return found


def dump(found: Pointers) -> str:
    return messages.well_formed(to_json({kind: dict(found[kind].most_common(most)) for kind, most in KINDS.items()}))


def render(saved: str, target: int) -> str:
    """Edited files have room of their own; the other kinds take turns at the rest."""
    found: dict[str, dict[str, int]] = json.loads(saved)
    chosen: dict[str, list[str]] = {kind: [] for kind in found}
    room = {"edited": target * 0.6, "other": target * 0.15}
    ranked = sorted((rank, kind, name) for kind, names in found.items() for rank, name in enumerate(names))
    for _, kind, name in ranked:
        share = "edited" if kind == "edited" else "other"
        repeated = kind == "paths" and name in found.get("edited", ())
        if name and not repeated and (cost := tokens.size_of(name) - 2) <= room[share]:
            room[share] -= cost
            chosen[kind].append(name)
    lines = [f"{kind}: {' | '.join(names)}" for kind, names in chosen.items() if names]
    return HEADING + "\n".join(lines) if lines else ""


def strip(text: str) -> str:
    return text.rpartition(HEADING)[0] or text
