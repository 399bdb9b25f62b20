"""Exact search, newest first: a regex in linear time, over only the messages that the index cannot rule out."""

import re
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from importlib import import_module
from typing import Any

import numpy as np
import re2

from lossless_claw import words
from lossless_claw.errors import InputError
from lossless_claw.messages import Role
from lossless_claw.recall import postings
from lossless_claw.recall.postings import Spans
from lossless_claw.recall.rank import Hit
from lossless_claw.store import events, index, summaries
from lossless_claw.store.database import Database
from lossless_claw.store.events import POSITION_BITS, Span, Stored

SECONDS = 8.0
MOST_WORDS = 300  # a piece that occurs in more words than this rules out too little
MOST_CLAUSES = 4
_parse_regex = import_module("re._parser").parse  # the only regex parser at hand that gives a syntax tree


def compile_regex(source: str) -> Any:
    """Case is ignored, unless the pattern asks for a range of capitals."""
    options = re2.Options()
    options.log_errors, options.case_sensitive = False, "A-Z" in source
    try:
        return re2.compile("(?m)" + re.sub(r"(?<!\\)\\u([0-9a-fA-F]{4})", r"\\x{\1}", source), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise InputError(
            f"Not a usable regex ({reason}). The syntax is RE2's, without look-around or back-references. "
            "Put the text in double quotes to search for it as it stands."
        ) from None


def matches_anything(source: str) -> bool:
    """Whether a pattern, read as a regex, is one that nobody would mean: it matches nothing, or one of some letters."""
    return bool(compile_regex(source).fullmatch("") or re.fullmatch(r"\[[^]\\-]+\]", source))


def literal(text: str) -> str:
    """A regex for this text, with any white space between its words."""
    return r"\s+".join(re.sub(r"([!-/:-@\[-^`{-~])", r"\\\1", word) for word in text.split())


def _literal_clauses(db: Database, text: str) -> list[tuple[int, list[str]]]:
    """Each clause is a list of terms of which any match must have one, with a guess at how much it rules out."""
    found, runs = words.split(text)
    clauses = [(5, [pair]) for run in runs for pair in words.pairs(run)[::2][:4]]
    clauses += [(2, [f"{run}*"]) for run in runs if len(run) == 1]
    folded = words.fold(text)
    for word in sorted(set(found), key=lambda word: (-len(word), word))[:MOST_CLAUSES]:
        at = folded.rfind(word)
        whole_start = at > 0 and not folded[at - 1].isalnum()
        holders = (
            index.words_with(db, word.casefold(), at_start=whole_start, limit=MOST_WORDS) if len(word) > 1 else None
        )
        if holders is not None and len(holders) < MOST_WORDS and words.STOP_WORDS.isdisjoint(holders):
            clauses.append((len(word), sorted({index.ENCODED, *map(words.stem, holders)})))
    return clauses


def _clauses(db: Database, tree: Any) -> list[tuple[int, list[str]]]:
    clauses, text = [], ""
    nodes: list[tuple[object, Any]] = [*tree, ("END", None)]
    for operator, value in nodes:
        name = str(operator)
        if name == "LITERAL":
            text += chr(value)
            continue
        spaces = name == "MAX_REPEAT" and value[0] > 0 and str(list(value[2])) == "[(IN, [(CATEGORY, CATEGORY_SPACE)])]"
        if spaces:
            text += " "
            continue
        clauses += _literal_clauses(db, text)
        text = ""
        if name == "SUBPATTERN" or (name in ("MAX_REPEAT", "MIN_REPEAT") and value[0] > 0):
            clauses += _clauses(db, value[-1])
        elif name == "BRANCH":
            best = [max(_clauses(db, branch), default=None) for branch in value[1]]
            if all(best):
                clauses.append((min(b[0] for b in best if b), [term for b in best if b for term in b[1]]))
    return clauses


def required_terms(db: Database, source: str) -> list[list[str]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = [] if "[:" in source else _parse_regex(source)
    except (re.error, RecursionError, OverflowError):  # syntax that only RE2 has: read everything
        tree = []
    return [terms for _, terms in sorted(_clauses(db, tree), reverse=True)[:MOST_CLAUSES]]


def _windows(spans: Spans) -> Iterator[list[Span]]:
    """The spans from the newest key back, in growing groups, so that a common pattern stops early."""
    group: list[Span] = []
    room = width = 1000
    for low, high in reversed(spans):
        while high >= low:
            group.append(Span(max(low, high - room + 1), high))
            room, high = room - (high - group[-1].low + 1), group[-1].low - 1
            if not room:
                yield group
                group, room = [], (width := min(width * 8, 200_000))
    if group:
        yield group


def _candidates(db: Database, clauses: list[list[str]], window: list[Span]) -> Iterator[Stored]:
    if not clauses:
        for span in window:
            yield from events.shown(db, span, newest_first=True)
        return
    lists = postings.fetch(db, list(map(index.any_of, clauses)), Spans.of(window[::-1]))
    keys = np.unique(reduce(np.intersect1d, [rowids >> index.KEY_SHIFT for rowids in lists]))[::-1].tolist()
    for at in range(0, len(keys), 32):
        yield from sorted(events.load(db, keys[at : at + 32]).values(), key=lambda stored: -stored.key)


@dataclass
class Matches:
    hits: list[Hit] = field(default_factory=list)
    stopped_at: Stored | None = None  # where the time ran out


def search(
    db: Database,
    source: str,
    spans: Spans,
    kinds: Sequence[int],
    wanted: int,
    indexed: bool,
    longer_than: int = 0,
) -> Matches:
    regex, found, deadline = compile_regex(source), Matches(), time.monotonic() + SECONDS
    clauses = required_terms(db, source) if indexed else []
    for window in _windows(spans) if index.USER in kinds else ():
        for stored in _candidates(db, clauses, window):
            passage, kind = -words.PASSAGE_CHARS, index.USER if stored.role <= Role.ASSISTANT else index.TOOL
            text = index.searchable_text(stored)
            for match in regex.finditer(text) if len(text) > longer_than else ():
                if match.start() >= passage + words.PASSAGE_CHARS:
                    found.hits.append(Hit(stored.key, 0, kind, 1, passage := match.start()))
                if len(found.hits) >= wanted or len(text) < words.PASSAGE_CHARS or time.monotonic() > deadline:
                    break
            if len(found.hits) >= wanted:
                return found
            if time.monotonic() > deadline:
                return Matches(found.hits, stored)
    for span in reversed(spans) if index.SUMMARY in kinds else ():
        for summary in summaries.ending_in(db, span):
            if match := regex.search(summary.text):
                key = events.key_of(span.low >> POSITION_BITS, summary.last)
                found.hits.append(Hit(key, summary.depth, index.SUMMARY, 0, match.start()))
                if len(found.hits) >= wanted:
                    return found
    return found
