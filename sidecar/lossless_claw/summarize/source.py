"""The text that a summariser reads: all that was said, and as little tool output as will do."""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from lossless_claw import messages, times
from lossless_claw.config import Settings
from lossless_claw.messages import Json, Role
from lossless_claw.store.events import Stored

OUTPUT_CHARS = 900
ARGUMENT_CHARS = 500
ERROR = re.compile(
    r"(?i:\b(?:error|fatal|panic|traceback|failed|denied)\b)[:! ]|\w(?:Error|Exception)\b|错误|エラー|오류"
)


@cache
def _injected(tags: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(rf"<({'|'.join(map(re.escape, tags))})(?:\s[^<>]*)?>" if tags else "(?!)")


def said(message: Json, settings: Settings) -> str:
    """The prose, without base64 and without blocks that memory plugins put in."""
    text, kept, at = messages.prose(message), [], 0
    opening = _injected(tuple(settings.strip_injected_context_tags))
    while (match := opening.search(text, at)) and (end := text.find(f"</{match[1]}>", match.end())) >= 0:
        kept.append(text[at : match.start()])
        at = end + len(match[1]) + 3
    return _without_base64("".join([*kept, text[at:]])).strip()


def _without_base64(text: str) -> str:
    return re.sub(r"(?:\[encoded data\]\s*){2,}", "[encoded data]\n", messages.replace_base64(text))


def thin(text: str, chars: int) -> str:
    """Drop repeated lines; then, if that is not enough, keep both ends and the errors between them."""
    text = "\n".join(dict.fromkeys(line for line in _without_base64(text).splitlines() if line.strip()))
    if len(text) <= chars:
        return text
    start, middle, end = text[: chars // 2], text[chars // 2 : -chars // 3], text[-chars // 3 :]
    errors = [line[max(0, hit.start() - 80) :][:200] for line in middle.splitlines() if (hit := ERROR.search(line))]
    return "\n".join([start, f"[… {len(middle):,} characters left out …]", *errors[:4], *errors[4:][-2:], end])


def lines(chunk: Iterable[Stored], settings: Settings) -> Iterator[str]:
    """One dated, attributed block for each message."""
    outputs: set[str] = set()
    for stored in chunk:
        message = stored.message
        if messages.is_host_context(message):
            continue
        if stored.role == Role.RECALL:
            parts = ["[earlier history was looked up]"]
        elif stored.role in (Role.USER, Role.ASSISTANT) or "summary" in message:
            calls = [thin(messages.call_text(call), ARGUMENT_CHARS) for call in messages.tool_calls(message)]
            pictures = ["[image]"] * len(messages.images(message) + messages.attachments(message))
            parts = [said(message, settings), *calls, *pictures]
        else:
            output = thin(said(message, settings), OUTPUT_CHARS)
            parts = ["[the same output as before]" if output in outputs and len(output) > 40 else output]
            outputs.add(output)
        when = "" if stored.role in messages.RESULTS else f"{times.local(stored.time, settings.zone)} "
        yield f"[{when}{messages.speaker(message)}] " + "\n".join(filter(None, parts))
