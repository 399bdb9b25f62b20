"""`lcm_describe`: one summary, one message, or the shape of the current context."""

import msgspec

from lossless_claw import times, tokens
from lossless_claw.messages import Json
from lossless_claw.recall.expand import expand
from lossless_claw.recall.reader import Reader
from lossless_claw.recall.requests import Describe, Expand
from lossless_claw.store import events, publications, summaries
from lossless_claw.store.events import LAST_POSITION, POSITION_BITS, Span
from lossless_claw.store.summaries import Summary
from lossless_claw.wrapper import wrap


def _range(reader: Reader, within: Span) -> str:
    ends = events.ends(reader.db, within)
    if not ends:
        return "none"
    first, last = (events.message_id(events.key_of(within.low >> POSITION_BITS, position)) for position, _ in ends)
    return f"{first} to {last} ({' to '.join(times.local(time, reader.settings.zone) for _, time in ends)})"


def _summary(reader: Reader, summary: Summary, cap: int) -> str:
    zone, room = reader.settings.zone, reader.room_of(cap)
    text = tokens.longest_prefix(summary.text, lambda part: room.share(part) / 0.8)
    return "\n".join(
        [
            summary.line(zone),
            wrap("summary", text if text == summary.text else f"{text}… [cut at tokenCap]", id=summary.id),
            *([f"Part of: {summary.parent}"] if summary.parent and reader.summary(summary.parent) else []),
            *(f"Source: {source.line(zone)}" for source in summaries.sources(reader.db, summary)),
            f'Messages: {_range(reader, summary.span)}. Read them: lcm_expand {{"id":"{summary.id}"}}',
        ]
    )


def _context(reader: Reader) -> str:
    db, session = reader.db, reader.scope.current
    if session is None:
        return "Nothing is stored for this conversation."
    layout = publications.layout_of(db, session.n)
    cut = layout.cut if layout else session.floor
    roots = summaries.roots(db, session.n)

    def place(root: Summary) -> str:
        return "Before a reset" if root.last <= session.floor else "Summarised" if root.first <= cut else "Prepared"

    others = [other for other in reader.scope.sessions if other.n != session.n and other.reach != 0][-20:]
    return "\n".join(
        [
            f"Conversation {session.n}: {session.messages:,} messages and {session.tokens:,} tokens are stored.",
            *([f"[{len(roots) - 40} older summaries are not listed]"] if len(roots) > 40 else []),
            *(f"{place(root)}: {root.line(reader.settings.zone)}" for root in roots[-40:]),
            f"Verbatim in the context: {_range(reader, events.span(session.n, cut + 1))}",
            *(f"Also searchable: conversation {other.n}, {other.key}, {other.messages:,} messages" for other in others),
        ]
    )


def describe(reader: Reader, request: Describe) -> tuple[str, list[Json]]:
    if not request.id.strip():
        return _context(reader), []
    if summary := reader.summary(request.id):
        return _summary(reader, summary, request.token_cap), []
    key = reader.span_of(request.id).low
    text, images = expand(reader, Expand(**msgspec.structs.asdict(request)))
    above = summaries.covering(reader.db, key >> POSITION_BITS, key & LAST_POSITION)
    names = [summary.id for summary in above if reader.summary(summary.id)]
    return text + (f"\nSummarised in: {', then '.join(names)}" if names else ""), images
