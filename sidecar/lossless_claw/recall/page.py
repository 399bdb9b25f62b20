"""Laying out hits as verbatim text, as many as fit."""

from collections.abc import Iterator, Sequence
from datetime import tzinfo
from itertools import pairwise
from typing import NamedTuple

from lossless_claw import messages, times, tokens, words
from lossless_claw.recall.rank import Hit
from lossless_claw.recall.reader import Room
from lossless_claw.store import events, index, summaries
from lossless_claw.store.database import Database
from lossless_claw.store.events import Stored

WHOLE_UP_TO = 1500  # characters
NEAR_POSITIONS, NEAR_MS = 6, 600_000  # pieces this close are shown together, under one time
SUMMARIES_ON_A_PAGE = 2


class Piece(NamedTuple):
    key: int
    time: int
    label: str
    text: str
    start: int = 0

    def render(self, zone: tzinfo | None, *, dated: bool) -> str:
        return f"[{self.label}{f' {times.local(self.time, zone)}' if dated else ''}] {self.text}\n"


def _around(text: str, at: int) -> tuple[int, int]:
    """A passage that holds this offset well inside it."""
    start = max(0, at - words.PASSAGE_CHARS // 3)
    start = text.find("\n", start, at) + 1 or start if start else 0
    end = min(len(text), at + words.PASSAGE_CHARS)
    return start, text.rfind("\n", end - words.PASSAGE_CHARS // 3, end) + 1 or end if end < len(text) else end


def message_piece(stored: Stored, hit: Hit, said_only: bool) -> Piece:
    text = index.searchable_text(stored)
    shown = messages.prose(stored.message) if said_only else text
    label, start = f"{stored.id} {messages.speaker(stored.message)}", 0
    if len(shown) > WHOLE_UP_TO and (passages := index.passages_of(stored, text)):
        start, end = _around(text, hit.at) if hit.at >= 0 else passages[min(max(hit.number, 0), len(passages) - 1)][:2]
        label, shown = f"{label}, passage at offset {start} of {len(text)}", text[start:end]
    return Piece(stored.key, stored.time, label, shown if hit.at >= 0 else messages.replace_base64(shown), start)


def _summary_piece(db: Database, hit: Hit, terms: Sequence[str]) -> Piece | None:
    for summary in list(summaries.ending_in(db, events.Span(hit.key, hit.key))):
        if summary.depth == hit.number:
            text, asked = summary.text, set(terms)
            spans = list(words.passages(text, 0, len(text), 500))
            start, end = max(spans, key=lambda span: len(asked.intersection(words.query_terms(text[slice(*span)]))))
            start, end = _around(text, hit.at) if hit.at >= 0 else (start, end)
            return Piece(-hit.key * 100 - summary.depth * 10, summary.until, f"{summary.id} summary", text[start:end])
    return None


def pieces(
    db: Database, hits: Sequence[Hit], terms: Sequence[str] = (), *, said_only: bool = False
) -> Iterator[Piece | None]:
    """One for each hit, loaded as they are needed. None where the message has gone or is already shown."""
    seen: set[object] = set()
    for start, end in pairwise([0, *range(2, len(hits) + 16, 16)]):  # often the first one is all that is asked for
        batch = hits[start:end]
        loaded = events.load(db, {hit.key for hit in batch if hit.kind != index.SUMMARY})
        for hit in batch:
            stored = loaded.get(hit.key) if hit.kind != index.SUMMARY else None
            piece = message_piece(stored, hit, said_only) if stored else None
            piece = _summary_piece(db, hit, terms) if hit.kind == index.SUMMARY else piece
            identity = piece and (stored and stored.entry, piece.time, piece.start, piece.text)  # as in its copies
            yield piece if piece and piece.text.strip() and identity not in seen else None
            seen.add(identity)


def fill(offered: Iterator[Piece | None], room: Room, zone: tzinfo | None, most: int) -> tuple[str, int]:
    """The page, and how many of the pieces it used up. Runs of nearby messages come best first, each in order."""
    runs: list[list[Piece]] = []
    placed: dict[int, tuple[int, int]] = {}  # by key: a piece's run and time
    used, taken = 0.0, 0
    for piece in offered:
        if piece:
            near = placed.keys() & range(piece.key - NEAR_POSITIONS, piece.key + NEAR_POSITIONS + 1)
            run = min(
                (placed[key][0] for key in near if abs(placed[key][1] - piece.time) <= NEAR_MS), default=len(runs)
            )
            used += room.share(piece.render(zone, dated=run == len(runs)))
            if runs and (used > 1 or not most):
                break
            if used > 1:
                piece = piece._replace(
                    text=tokens.longest_prefix(piece.text, lambda text: room.share(text) / 0.9) + "…"
                )
            if run == len(runs):
                runs.append([])
            runs[run].append(piece)
            placed[piece.key] = run, piece.time
            most -= 1
        taken += 1
    ordered = [sorted(run, key=lambda piece: (piece.key, piece.start)) for run in runs]
    texts = ["".join(piece.render(zone, dated=not at) for at, piece in enumerate(run)) for run in ordered]
    return "\n".join(texts).removesuffix("\n"), taken
