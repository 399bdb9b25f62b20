"""Recall without being asked: original passages that bear on the user's prompt, or nothing."""

import re
from collections.abc import Container
from itertools import islice

from lossless_claw import messages, times, words
from lossless_claw.config import Settings
from lossless_claw.recall import page, rank
from lossless_claw.recall.postings import Spans
from lossless_claw.recall.reader import Room
from lossless_claw.store import events, index
from lossless_claw.store.database import Database
from lossless_claw.store.events import Span
from lossless_claw.wrapper import wrap

NOTE_TOKENS = 1000
WRAPPER_TOKENS = 50
EFFORT = 12_000
TOO_COMMON = 0.2  # of the messages: a term in more of them says nothing of what the prompt is about
LEAST_EVIDENCE = 0.6  # the best passage must share terms that are nearly as telling as one that occurs once
LEAST_COVERAGE = 0.45  # and these must be a good part of the prompt
LEAST_COVERAGE_OF_A_QUESTION = 0.25
_QUESTION = re.compile(r"[?？吗呢]\s*$|^\s*(what|when|where|which|who|why|how|remind|do you remember)\b", re.IGNORECASE)
WEAKEST = 0.35  # of the best score


def note_for(
    db: Database,
    settings: Settings,
    prompt: str,
    gone: Span,
    counts: dict[str, float],
    shown: Container[str],
    most: int,
) -> str | None:
    """`gone` is what has been summarised away, and `counts` a cache for it. `shown` has the ids in earlier notes."""
    prompt = messages.replace_base64(prompt if len(prompt) < 4000 else f"{prompt[:2000]} {prompt[-2000:]}")
    terms = words.query_terms(prompt)
    during = (events.during(db, gone, *period) for period in times.named_in(prompt, settings.zone))
    dates = [span for span in during if span and span.low <= span.high]
    too_common = max(30, TOO_COMMON * (gone.high - gone.low))
    query = rank.Query(terms, [index.USER, index.ASSISTANT], EFFORT, 100, dates, None, too_common, counts)
    ranking = rank.rank(db, query, spans := Spans(gone))
    least = LEAST_COVERAGE_OF_A_QUESTION if _QUESTION.search(prompt) else LEAST_COVERAGE
    if ranking.evidence < LEAST_EVIDENCE or ranking.coverage < least or most <= 2 * WRAPPER_TOKENS:
        return None
    hits = rank.with_neighbours(db, ranking.hits, spans, spread_from=25)
    hits = [hit for hit in islice(hits, 40) if hit.score >= hits[0].score * WEAKEST]
    hits = [hit for hit in hits if events.message_id(hit.key) not in shown]
    room = Room(min(most, NOTE_TOKENS) - WRAPPER_TOKENS, 5 * NOTE_TOKENS)
    text, _ = page.fill(page.pieces(db, hits, said_only=True), room, settings.zone, 40)
    return wrap("recalled for the next message", text) if text else None
