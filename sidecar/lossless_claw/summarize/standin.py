"""The model-free summariser: dated extracts, the user's own words first."""

import re
from collections.abc import Iterable

from lossless_claw import messages, times, tokens
from lossless_claw.config import Settings
from lossless_claw.messages import Role
from lossless_claw.store import events, summaries
from lossless_claw.store.database import Database
from lossless_claw.store.events import Stored
from lossless_claw.store.summaries import STAND_IN, Summary
from lossless_claw.summarize import pointers, source
from lossless_claw.summarize.plan import Targets

TOO_SHORT_FOR_A_MODEL = 100  # tokens
_LASTING = re.compile(
    r"\b(always|never|must|remember|from now on|don't|do not|decided?|prefer|deadline|todo|my name)\b"
    "|记住|記住|必须|不要|决定|以后|总是|覚えて|必ず|決め|기억|반드시|항상|결정",
    re.IGNORECASE,
)
_FROM_USER = re.compile(r"- [\d: -]{16} user\b")


def _extracts(chunk: Iterable[Stored], settings: Settings) -> list[tuple[int, str]]:
    """A line for each message that says something, with its rank."""
    lines = []
    for stored in chunk:
        message = stored.message
        failed = stored.role == Role.TOOL and message.get("isError")
        if (stored.role in messages.RESULTS and not failed) or messages.is_host_context(message):
            continue
        calls = [messages.replace_base64(messages.call_text(call))[:200] for call in messages.tool_calls(message)]
        if text := " ".join(" ".join([source.said(message, settings)[:2000], *calls]).split()):
            rank = 2 if stored.role == Role.USER else 0 if calls else 1
            lines.append((rank, f"- {times.local(stored.time, settings.zone)} {messages.speaker(message)}: {text}"))
    return lines


def choose(lines: list[tuple[int, str]], target: int) -> str:
    """The best-ranked lines that fit, spread over the whole range and kept in order."""
    each = max(45, min(400, target // max(1, sum(rank > 0 for rank, _ in lines))))

    def order(at: int) -> tuple[int, str]:
        rank, line = lines[at]
        bonus = rank == 2 and bool(_LASTING.search(line, 0, 400))
        return -rank - bonus, f"{at:020b}"[::-1]  # reversed bits visit the range evenly

    kept: dict[int, str] = {}
    for at in sorted(range(len(lines)), key=order):
        if kept and target < 30:
            break
        kept[at] = tokens.clip(lines[at][1], min(target, each * (2 if lines[at][0] == 2 else 1)))
        target -= tokens.size_of(kept[at])
    return "\n".join(kept[at] for at in sorted(kept)) or "Nothing that was said is stored here."


def write(db: Database, summary: Summary, targets: Targets, settings: Settings) -> Summary:
    """Fill in a summary from what lies under it."""
    if summary.depth == 0:
        chunk = list(events.shown(db, summary.span))
        lines, found = _extracts(chunk, settings), pointers.extract(chunk, settings)
        summary.messages, summary.tokens, summary.since, summary.until = events.extent(
            db, summary.span, with_erased=True
        )
        summary.due = sum(stored.tokens for stored in chunk) >= TOO_SHORT_FOR_A_MODEL
    else:
        roots = summaries.roots(db, summary.session, summary.first - 1)
        parts = summaries.sources(db, summary) or [root for root in roots if root.last <= summary.last]
        texts = [line for part in parts for line in pointers.strip(part.text).splitlines() if line.strip()]
        lines = [(2 if _FROM_USER.match(line) else 1, line) for line in texts]
        found = pointers.merge(part.pointers for part in parts)
        summary.messages, summary.tokens = sum(part.messages for part in parts), sum(part.tokens for part in parts)
        summary.since, summary.until = min(part.since for part in parts), max(part.until for part in parts)
        summary.due = True
    summary.pointers, target = pointers.dump(found), targets.of(summary)
    summary.model = STAND_IN if summary.due else "verbatim"
    summary.text = choose(lines, int(target * 0.85)) + pointers.render(summary.pointers, target)
    summary.size = tokens.size_of(summary.text)
    return summary
