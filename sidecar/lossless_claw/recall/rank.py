"""Ranking passages for a question: BM25, a share of the neighbours' scores, and meaning when there are vectors."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from operator import attrgetter

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from lossless_claw.recall import postings
from lossless_claw.recall.postings import Rowids, Spans
from lossless_claw.store import events, index
from lossless_claw.store.database import Database
from lossless_claw.store.events import Span
from lossless_claw.store.index import KEY_SHIFT, KIND_SHIFT, NUMBER_MASK, NUMBER_SHIFT, SUMMARY, TOOL

MOST_TERMS = 32
PROBE = 1000  # postings that are read to learn whether a term is rare
ANCHORED = 1500  # passages of rare terms, in which the commonest terms are looked up
K1, B, TYPICAL_LENGTH = 1.2, 0.3, 33
KIND_WEIGHTS = np.array([1.0, 0.85, 0.75, 0.6])  # user, assistant, tool, summary
LENGTH_WEIGHTS = (K1 + 1) / (1 + K1 * (1 - B + B * np.array(index.LENGTHS) / TYPICAL_LENGTH))
# By how many messages after the hit the neighbour comes. An even distance is usually the same speaker.
NEIGHBOUR_SHARES = {-4: 0.1, -3: 0.05, -2: 0.2, -1: 0.2, 1: 0.5, 2: 0.3, 3: 0.1, 4: 0.12}
SHORT_MESSAGE = 100  # a longer neighbour stands more on its own words, and takes less
SPREAD_FROM = 60
DATE_WEIGHT = 1.0
MEANING_WEIGHT = 0.6
MEANING_BY_LENGTH = np.array([0.5, 0.6, 0.8, 1, 1, 1, 0.7, 0.5])  # a vector says most of a sentence or three


class Hit(Struct, order=True, gc=False):
    key: int
    number: int = -1  # of the passage; for a summary, its depth; -1 when only a neighbour matched
    kind: int = index.USER
    score: float = 0
    at: int = -1  # the offset of an exact match


@dataclass
class Ranking:
    hits: list[Hit] = field(default_factory=list)
    evidence: float = 0  # the weight of the terms in the best passage, where a term that occurs once weighs 1
    coverage: float = 0  # that weight, as a share of the question's
    partial: bool = False  # the terms were so common that only their newest matches were read


@dataclass
class Query:
    terms: list[str]
    kinds: Sequence[int]
    effort: int  # postings that may be read for terms that are not rare
    most: int  # hits
    dates: Sequence[Span] = ()  # the question names these times
    similar: tuple[Rowids, NDArray[np.float64]] | None = None  # passages, and how near each is in meaning, up to 1
    too_common: float = math.inf  # a term in more passages than this is left out
    counts: dict[str, float] = field(default_factory=dict)  # of common terms in the same spans, from earlier queries


def _fetch(db: Database, terms: list[str], spans: Spans, limit: int = -1, also: str = "") -> dict[str, Rowids]:
    expressions = [index.any_of([term]) + (also and f" AND {also}") for term in terms]
    return dict(zip(terms, postings.fetch(db, expressions, spans, limit), strict=True))


def _probe(db: Database, query: Query, spans: Spans) -> tuple[dict[str, Rowids], dict[str, float]]:
    """The passages of each rare term, and the frequency of every term that is worth using."""
    terms = query.terms
    terms = terms if len(terms) <= MOST_TERMS else terms[: MOST_TERMS // 2] + terms[-MOST_TERMS // 2 :]
    lists = _fetch(db, [term for term in terms if term not in query.counts], spans, PROBE)
    for term, rowids in lists.items():
        if len(rowids) >= PROBE:
            query.counts[term] = PROBE * spans.messages / spans.messages_up_to(int(rowids[PROBE - 1]) >> KEY_SHIFT)
        elif len(rowids) > query.too_common:
            query.counts[term] = len(rowids)
    counts = {
        term: count for term in terms if (count := query.counts.get(term) or len(lists[term])) <= query.too_common
    }
    return {term: lists[term] for term in counts if term not in query.counts}, counts


def _gather(db: Database, query: Query, spans: Spans) -> tuple[list[tuple[Rowids, float]], bool]:
    """Each term's passages and frequency, at a bounded cost; and whether only the newest matches were read.

    Rare terms are read whole, so an old fact is found as surely as a new one. A term that is too common for that is
    looked up only where rarer ones occur, and where the next rarest occur together.
    """
    lists, counts = _probe(db, query, spans)
    present = sorted(filter(counts.__getitem__, counts), key=counts.__getitem__)
    totals = dict(zip(present, accumulate(counts[term] for term in present), strict=True))
    anchors = [term for term in present if totals[term] <= ANCHORED]
    affordable = [term for term in present if term not in lists and totals[term] <= query.effort]
    lists |= _fetch(db, affordable, spans)
    common, rest = [term for term in present if term not in lists], present[len(anchors) :]
    together = np.empty(0, dtype=np.int64)
    for width in sorted({len(rest), min(len(rest), 3), min(len(rest), 2), 1}, reverse=True) if common else ():
        expression = " AND ".join(index.any_of([term]) for term in rest[:width])
        (together,) = postings.fetch(db, [expression], spans, PROBE, newest=True)
        if len(together) or (anchors and width <= 3):
            break
    near = _fetch(db, common, spans, also=index.any_of(anchors)) if anchors else dict.fromkeys(common, together[:0])
    lists |= {term: np.union1d(near[term], together) if term in rest[:width] else near[term] for term in common}
    return [(lists[term], count) for term, count in counts.items()], len(together) >= PROBE and not anchors


def _best_passages(rowids: Rowids, scores: NDArray[np.float64], most: int) -> list[Hit]:
    """Best first, and among equals the newest."""
    least = np.partition(scores, -most)[-most] if len(scores) > most else 0
    top = np.flatnonzero(scores >= least)[::-1]
    top = top[np.argsort(-scores[top], kind="stable")][:most]
    best = rowids[top]
    parts = (best >> KEY_SHIFT, best >> NUMBER_SHIFT & NUMBER_MASK, best >> KIND_SHIFT & 3, scores[top])
    return list(map(Hit, *(part.tolist() for part in parts)))


def with_neighbours(db: Database, hits: list[Hit], spans: Spans, spread_from: int = SPREAD_FROM) -> list[Hit]:
    """An answer is often beside the message that matches, so what was said nearby is added, or gains score."""
    said: dict[int, Hit] = {}
    others: list[Hit] = []
    seen: dict[int, int] = defaultdict(int)
    for hit in hits:
        if hit.kind < TOOL and hit.key not in said:
            said[hit.key] = hit
        else:
            hit.score *= 0.7 ** seen[hit.key]  # further passages of one message count for less and less
            others.append(hit)
        seen[hit.key] += hit.kind != SUMMARY
    sources, shares = list(said)[:spread_from], defaultdict[int, float](float)
    for source, near, (low, high) in zip(sources, events.said_near(db, sources), spans.around(sources), strict=True):
        places, score = [key for key, _ in near], said[source].score
        if source in places:  # the index also holds abandoned branches
            for distance, (key, size) in enumerate(near, -places.index(source)):
                if distance in NEIGHBOUR_SHARES and low <= key <= high:
                    shares[key] += score * NEIGHBOUR_SHARES[distance] * min(1, SHORT_MESSAGE / size)
    for key, share in shares.items():
        said.setdefault(key, Hit(key)).score += share
    return sorted([*said.values(), *others], key=attrgetter("score"), reverse=True)


def rank(db: Database, query: Query, spans: Spans) -> Ranking:
    lists, partial = _gather(db, query, spans) if spans else ([], False)
    if not lists:
        return Ranking()
    total = max(spans.messages, *(count for _, count in lists)) + 1
    weights = np.array([math.log(1 + (total - count + 0.5) / (max(count, 1) + 0.5)) for _, count in lists])
    similar, nearness = query.similar or (np.empty(0, dtype=np.int64), np.empty(0))
    rowids, places = np.unique(np.concatenate([*(rowids for rowids, _ in lists), similar]), return_inverse=True)
    lengths = [len(rowids) for rowids, _ in lists]
    matched = np.bincount(places[: sum(lengths)], np.repeat(weights, lengths), len(rowids)).astype(np.float64)
    scores = matched * LENGTH_WEIGHTS[rowids & 7]
    if len(similar):
        weight = MEANING_WEIGHT * max(scores.max(), math.log(total))
        scores[places[sum(lengths) :]] += nearness * weight * MEANING_BY_LENGTH[similar & 7]
    keys, kinds = rowids >> KEY_SHIFT, rowids >> KIND_SHIFT & 3
    for low, high in query.dates:
        scores[(keys >= low) & (keys <= high)] += DATE_WEIGHT * math.log(total / (high - low + 1))
    wanted = np.isin(kinds, query.kinds)
    if not wanted.any():
        return Ranking(partial=partial)
    hits = _best_passages(rowids[wanted], (scores * KIND_WEIGHTS[kinds])[wanted], query.most)
    best, asked = float(matched[wanted].max()), float(weights.sum())
    return Ranking(hits, best / math.log(1 + (total - 0.5) / 1.5), best / asked, partial)
