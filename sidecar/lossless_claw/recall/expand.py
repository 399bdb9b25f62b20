"""`lcm_expand`: original messages, word for word, in pages that the host does not cut."""

from dataclasses import dataclass, field

from lossless_claw import messages, times, tokens
from lossless_claw.errors import InputError
from lossless_claw.messages import Json
from lossless_claw.recall.reader import Reader, Room, next_call
from lossless_claw.recall.requests import Expand, Grep
from lossless_claw.store import events, index, media
from lossless_claw.store.events import POSITION_BITS, Span, Stored
from lossless_claw.wrapper import wrap

IMAGES_ON_A_PAGE = 4


@dataclass
class Page:
    parts: list[str] = field(default_factory=list)
    images: list[Json] = field(default_factory=list)
    used: float = 0
    resume: tuple[str, int] | None = None  # the message and the offset that the next page starts at


def _line_offsets(text: str, first: int, last: int) -> tuple[int, int]:
    lines = text.split("\n")
    if first > len(lines) or 0 < last < first:
        raise InputError(f"Lines {first} to {last or 'the end'} are not in this message, which has {len(lines):,}.")
    start = sum(map(len, lines[: first - 1])) + first - 1
    return start, min(len(text), sum(map(len, lines[:last])) + last) if last else len(text)


def _add(reader: Reader, page: Page, stored: Stored, room: Room, start: int, end: int | None) -> None:
    """Add a message, or as much of it as a page of its own can hold."""
    text, pictures = messages.text_of(stored.message), media.images(reader.db, stored) if not start else []
    end = len(text) if end is None else end
    label = f"{stored.id} {messages.speaker(stored.message)} {times.local(stored.time, reader.settings.zone)}"
    part = text[start : min(end, start + room.chars)]
    cost = room.share(f"[{label}]\n{part}\n\n")
    if page.parts and (page.used + cost > 1 or (pictures and len(page.images + pictures) > IMAGES_ON_A_PAGE)):
        page.resume = stored.id, start
        return
    if cost > 1:
        part = tokens.longest_prefix(part, lambda piece: room.share(f"[{label}]\n{piece}")) or part[:1]
    if len(part) < len(text):
        line = text.count("\n", 0, start) + 1
        label += f", characters {start} to {start + len(part)} of {len(text)}, from line {line}"
    page.parts.append(f"[{label}]\n{part}")
    page.images += pictures
    page.used += cost
    page.resume = (stored.id, start + len(part)) if start + len(part) < end else None


def _read(reader: Reader, page: Page, within: Span, room: Room, request: Expand, offset: int) -> None:
    for stored in events.shown(reader.db, within):
        start, end = offset, None
        if within.low == within.high:
            text = messages.text_of(stored.message)
            if offset > len(text):
                raise InputError(
                    f"The offset {offset:,} is past the end of this message: it has {len(text):,} characters."
                )
            start, end = _line_offsets(text, request.start_line, request.end_line)
        _add(reader, page, stored, room, max(start, offset), end)
        offset = 0
        if page.resume:
            return
    if erased := events.erased_in(reader.db, within):
        page.parts.append(f"[{erased} of these messages were erased by the operator]")


def _best_matches(reader: Reader, query: str) -> list[str]:
    from lossless_claw.recall.grep import Search  # with it comes numpy, which `lcm expand` can do without

    search = Search(reader, Grep(pattern=query, scope="messages"))
    hits = [hit for hit in search.run().hits[:12] if hit.kind != index.SUMMARY]
    return [
        stored.id for key in dict.fromkeys(hit.key for hit in hits) for stored in events.load(reader.db, [key]).values()
    ]


def expand(reader: Reader, request: Expand) -> tuple[str, list[Json]]:
    names = (
        _best_matches(reader, request.query) if request.query else [*filter(None, [request.id]), *request.summary_ids]
    )
    if not names:
        raise InputError("Nothing matches that query." if request.query else "Give an id, such as one from lcm_grep.")
    spans = [reader.span_of(name) for name in names]
    low, high = spans[0]
    low = reader.span_of(request.start_at).low if request.start_at else low
    high = reader.span_of(request.through).high if request.through else high
    if low > high or low >> POSITION_BITS != high >> POSITION_BITS:
        raise InputError("The range must run forwards, within one conversation.")
    spans[0] = Span(low, high)
    page, room, more = Page(), reader.room_of(request.token_cap), []
    for at, within in enumerate(spans):
        _read(reader, page, within, room, request, 0 if at else request.offset)
        if page.resume:
            arguments = {
                "id": names[at],
                "startAt": page.resume[0] if page.resume[0] != names[at] else "",
                "offset": page.resume[1],
                "endLine": request.end_line,
                "through": "" if at else request.through,
                "summaryIds": names[at + 1 :],
                "tokenCap": request.token_cap if request.token_cap < reader.room.tokens else 0,
            }
            more = [next_call("lcm_expand", request, arguments)]
            break
    return "\n".join([wrap("original messages", "\n\n".join(page.parts)), *more]), page.images
