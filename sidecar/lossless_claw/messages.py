"""Reading the host's messages. They are plain JSON, and any field may be missing or of another type."""

import json
import re
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

Json = dict[str, Any]

RECALL_TOOLS = ("lcm_grep", "lcm_describe", "lcm_expand", "lcm_expand_query")
_CALL_TYPES = ("toolCall", "tool_use", "toolUse", "functionCall")
_WAKE_PROMPTS = (
    *(f"[OpenClaw {kind}]" for kind in ("heartbeat poll", "exec completion", "cron wake", "session event")),
    "Read HEARTBEAT.md if it exists",
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_BASE64_RUN = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{60,}={0,2}")
_BASE64_BYTES = bytes(chr(code).isalnum() or chr(code) in "+/" for code in range(128)).ljust(256, b"\0")


class Role(IntEnum):
    """Stored in the database: the numbers are part of the format."""

    NONE = 0  # an event that is not a message
    USER = 1
    ASSISTANT = 2
    TOOL = 3
    OTHER = 4
    RECALL = 5  # the result of one of our own tools


RESULTS = (Role.TOOL, Role.RECALL)


def role_of(message: Json) -> Role:
    match message.get("role"):
        case "user":
            return Role.USER
        case "assistant":
            return Role.ASSISTANT
        case "toolResult":
            return Role.RECALL if message.get("toolName") in RECALL_TOOLS else Role.TOOL
    return Role.OTHER


def field(value: object, *path: str) -> Any:
    """`value[path[0]][path[1]]…`, or None where the path ends early."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


def json_bytes(text: str) -> bytes:
    """Encode JSON text. A lone surrogate becomes its JSON escape, so it survives."""
    return text.encode("utf-8", "backslashreplace")


def well_formed(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def blocks(message: Json) -> list[Json]:
    content = message.get("content")
    if type(content) is list and len(content) == 1 and type(content[0]) is dict:
        return content
    items = content if isinstance(content, list) else [content]
    return [b if isinstance(b, dict) else {"type": "text", "text": str(b)} for b in items if b is not None]


def tool_calls(message: Json) -> list[Json]:
    return [block for block in blocks(message) if block.get("type") in _CALL_TYPES]


def images(message: Json) -> list[Json]:
    return [block for block in blocks(message) if block.get("type") == "image"]


def attachments(message: Json) -> list[Json]:
    """Inbound media, which the host keeps outside the message and loads again on replay."""
    media = "__openclaw" in message and field(message, "__openclaw", "media")
    return [item for item in media if isinstance(item, dict)] if isinstance(media, list) else []


def prose(message: Json) -> str:
    """What was written, without thinking or tool calls."""
    if "content" not in message:  # a shell command that the user ran, or a summary by the host
        parts = [message.get(name) for name in ("command", "output", "summary")]
    elif len(found := blocks(message)) == 1 and type(text := found[0].get("text")) is str:
        return well_formed(text)
    else:
        parts = [block.get("text") for block in found]
    return well_formed("\n".join([part for part in parts if isinstance(part, str)]))


def arguments(call: Json) -> Json:
    value = call.get("arguments", call.get("input", {}))
    return value if isinstance(value, dict) else {"arguments": value}


def _argument_lines(name: str, value: object) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _argument_lines(f"{name}.{key}" if name else key, item)
    elif isinstance(value, list) and value:
        for item in value:
            yield from _argument_lines(name, item)
    elif name:
        yield f"{name}: {value if isinstance(value, str) else to_json(value)}"


def call_text(call: Json) -> str:
    """A tool call with its strings unescaped, so that code in it reads and matches as written."""
    return well_formed("\n".join([f"[call {call.get('name')}]", *_argument_lines("", arguments(call))]))


def text_of(message: Json, *, searchable: bool = False) -> str:
    """The prose, then tool calls and media. `searchable` leaves out calls to our own tools."""
    parts = [prose(message)]
    for block in blocks(message):
        if block.get("type") == "image":
            parts.append(well_formed(f"[image {block.get('mimeType', '')}]"))
        elif block.get("type") in _CALL_TYPES and not (searchable and block.get("name") in RECALL_TOOLS):
            parts.append(call_text(block))
    parts += [well_formed(f"[attachment {item.get('url') or item.get('path')}]") for item in attachments(message)]
    return "\n".join(filter(None, parts))


def is_base64(run: str) -> bool:
    """Tell encoded bytes from long paths, camelCase names and hex digests by the share of each case."""
    return len(run) > 256 or min(sum(map(str.isupper, run)), sum(map(str.islower, run))) > 0.22 * len(run)


def replace_base64(text: str, filler: str | None = None) -> str:
    """Replace base64 by a short mark, or character for character by `filler`."""

    def replace(match: re.Match[str]) -> str:
        run = match[0]
        return run if not is_base64(run) else filler * len(run) if filler else "[encoded data]"

    has_a_run = b"\1" * 60 in json_bytes(text).translate(_BASE64_BYTES)  # quicker than the regex
    return _BASE64_RUN.sub(replace, text) if has_a_run else text


def sender(message: Json) -> str:
    meta = message.get("__openclaw")
    name = field(meta, "senderName") or field(meta, "senderUsername") or message.get("senderName")
    return " ".join(well_formed(str(name or message.get("senderLabel") or "")).split())[:60]


def speaker(message: Json) -> str:
    """The role, with the sender's or the tool's name."""
    if message.get("role") == "toolResult":
        return well_formed(f"tool {message.get('toolName', '')}{' (error)' if message.get('isError') else ''}")
    name = "another session" if is_relayed(message) else sender(message)
    return well_formed(f"{message.get('role')} {to_json(name)}" if name else str(message.get("role")))


def is_relayed(message: Json) -> bool:
    """A user-role message that the host passed on from another session."""
    return "provenance" in message and field(message, "provenance", "kind") == "inter_session"


def is_from_guest(message: Json) -> bool:
    """Whether a person wrote this who is not known to be the owner."""
    meta = message.get("__openclaw")
    if message.get("role") != "user" or field(message, "provenance", "kind") not in (None, "external_user"):
        return False
    owner = field(meta, "senderIsOwner")
    return not owner and (owner is False or bool(field(meta, "senderId"))) and not is_wake(message)


def is_wake(message: Json) -> bool:
    """A prompt by the host itself, such as a heartbeat."""
    return message.get("role") == "user" and prose(message).startswith(_WAKE_PROMPTS)


def is_bare_ack(message: Json) -> bool:
    said = message.get("role") == "assistant" and prose(message).strip(" \n.!*`")
    return said in ("HEARTBEAT_OK", "NO_REPLY") and not tool_calls(message)


def is_idle_step(message: Json) -> bool:
    """What may lie between a wake and its acknowledgement when nothing has happened."""
    calls = [(call.get("name"), arguments(call).get("notify")) for call in tool_calls(message)]
    silent_call = calls == [("heartbeat_respond", False)] and not prose(message).strip()
    return silent_call or message.get("toolName") == "heartbeat_respond" or is_host_context(message)


def is_host_context(message: Json) -> bool:
    """Per-turn metadata that some providers need replayed, and that is worth neither search nor summary."""
    return message.get("customType") == "openclaw.runtime-context"


def is_showable(message: Json) -> bool:
    """Whether a model may be shown this message. Failure is read from fields, never from the text."""
    if message.get("excludeFromContext"):
        return False
    if message.get("role") == "assistant":
        by_host = message.get("provider") == "openclaw"
        if by_host and message.get("model") in ("gateway-injected", "delivery-mirror"):
            return False
        if message.get("stopReason") not in ("error", "aborted") and any(
            b.get("type") != "text" for b in blocks(message)
        ):
            return True
    return message.get("role") == "toolResult" or bool(prose(message).strip() or text_of(message).strip())


def reported_tokens(message: Json) -> int:
    """The size of the request behind a reply, as the provider counted it."""
    if not isinstance(usage := message.get("usage"), dict):
        return 0
    return sum([count for name in ("input", "cacheRead", "cacheWrite") if isinstance(count := usage.get(name), int)])
