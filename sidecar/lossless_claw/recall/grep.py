"""`lcm_grep`: work out what kind of thing the pattern is, and search accordingly."""

import re
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import islice

import msgspec

from lossless_claw import times, words
from lossless_claw.errors import InputError
from lossless_claw.messages import to_json, well_formed
from lossless_claw.recall import exact, meaning, page, rank
from lossless_claw.recall.postings import Spans
from lossless_claw.recall.rank import Hit
from lossless_claw.recall.reader import Reader, next_call
from lossless_claw.recall.requests import MAX_PATTERN_CHARS, Grep
from lossless_claw.store import events, index, reindex
from lossless_claw.store.events import Span
from lossless_claw.wrapper import wrap

PAGE_TOKENS = 3100
EFFORT = 120_000
MOST_RANKED = 600
WEAKEST = 0.05  # of the best score
_QUOTED = re.compile(r'"([^"]+)"|“([^”]+)”|「([^」]+)」|`([^`]+)`|^\'(.+)\'$')
_REGEX_SIGNS = re.compile(
    r"\\[\w.()\[\]/-]|\.[*+?]|\[.+\]|\||^\^|\$$|\{\d+,?\d*\}|\(\?|[)\w][*+]|[)\w]\?\S|^\w+\?\w|\)\?"
)
_CLEARLY_REGEX = re.compile(r"\\[dwsbDWS]|\.[*+]|\[\w-\w|\{\d|[^|\s]\|[^|\s]")
_NAME = re.compile(r"[!-~]*(?:[a-z][A-Z]|\d|\w[!-&(-/:-@\[-`{-~]+\w)[!-~]*|[^\w\s]\S*|\S*[^\w\s?？.。!！]")
_KINDS = {"summaries": [index.SUMMARY], "both": [index.USER, index.ASSISTANT, index.TOOL, index.SUMMARY]}


@dataclass
class Found:
    hits: list[Hit] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


class Search:
    def __init__(self, reader: Reader, request: Grep, vector: bytes | None = None) -> None:
        self.reader, self.request, self.vector = reader, request, vector
        self.pattern = well_formed(request.pattern).strip()
        if not self.pattern or len(self.pattern) > MAX_PATTERN_CHARS:
            raise InputError(f"The pattern has {len(self.pattern):,} characters. It needs 1 to {MAX_PATTERN_CHARS:,}.")
        self.terms = words.query_terms(self.pattern)
        self.kinds = _KINDS.get(request.scope, _KINDS["both"][:3])
        self.longer_than = page.WHOLE_UP_TO if request.scope == "files" else 0
        zone = reader.settings.zone
        self.since = times.parse(request.since, zone) if request.since.strip() else 0
        self.before = times.parse(request.before, zone) if request.before.strip() else times.LATEST
        if self.since >= self.before:
            raise InputError("`since` must be earlier than `before`; a date alone means the start of that day.")
        self.spans = Spans.of(sorted(set(map(reader.span_of, request.file_ids)))) or Spans(reader.scope.bounds())
        if self.since or self.before < times.LATEST:
            self.spans = Spans.of(self._during(self.since, self.before))
        self.indexed = not reindex.is_incomplete(reader.db)

    def _during(self, since: int, before: int) -> list[Span]:
        narrowed = (events.during(self.reader.db, span, since, before) for span in self.spans)
        return [span for span in narrowed if span and span.low <= span.high]

    def _exact(self, source: str) -> Found:
        db, wanted = self.reader.db, self.request.offset + min(self.request.limit, 100) + 1
        matches = exact.search(db, source, self.spans, self.kinds, wanted, self.indexed, self.longer_than)
        found = Found(matches.hits)
        if stop := matches.stopped_at:
            found.remarks.append(
                f"The search was cut short at {stop.id}. For older messages, repeat it with "
                f'"before":"{times.iso(stop.time + 1)}", or put a literal word in the pattern.'
            )
        elif len(found.hits) < 10:
            near = [hit for hit in rank.with_neighbours(db, list(map(copy, found.hits)), self.spans) if hit.number < 0]
            found.hits += [hit for hit in near if hit.score > 0.2][:6]
        return found

    def _words(self) -> Found:
        db, zone = self.reader.db, self.reader.settings.zone
        dates = [span for period in times.named_in(self.pattern, zone) for span in self._during(*period)]
        similar = meaning.similar(db, self.vector, self.spans) if self.vector else None
        ranking = rank.rank(db, rank.Query(self.terms, self.kinds, EFFORT, MOST_RANKED, dates, similar), self.spans)
        hits = rank.with_neighbours(db, ranking.hits, self.spans)
        found = Found([hit for hit in hits if hit.score >= hits[0].score * WEAKEST])
        if len(ranking.hits) == MOST_RANKED and self.request.offset > MOST_RANKED * 0.7:
            found.remarks.append(f"Only the best {MOST_RANKED} matches are ranked. Narrow the search, or use a regex.")
        if ranking.partial:
            found.remarks.append("These words are so common that only their newest matches were ranked.")
        if not self.indexed:
            found.remarks.append(
                "The index is being rebuilt, so older matches may be missing. A regex reads everything."
            )
        return found

    def _readings(self) -> Iterator[Found]:
        """From the most exact reading of the pattern to the loosest."""
        pattern, auto = self.pattern, self.request.mode == "auto"
        if self.request.mode == "regex":
            yield self._exact(self.request.pattern)
            return
        phrases = [match[match.lastindex or 0] for match in _QUOTED.finditer(pattern)]
        phrases = [phrase for phrase in phrases if phrase.strip()]
        if phrases and not words.query_terms(_QUOTED.sub(" ", re.sub(r"\b(OR|AND)\b", " ", pattern))):
            yield self._exact("|".join(map(exact.literal, phrases)))
            yield Found(remarks=["That exact phrase does not occur; these match its words."])
        elif auto and (signs := _REGEX_SIGNS.search(pattern) or _NAME.fullmatch(pattern)):
            as_text = exact.literal(pattern)
            if not _CLEARLY_REGEX.search(pattern):  # such as [ERROR], f(x) or `a || b`
                yield self._exact(as_text)
            try:
                if signs.re is _REGEX_SIGNS and not exact.matches_anything(pattern):
                    yield self._exact(f"{pattern}|{as_text}")
            except InputError as error:
                yield Found(remarks=[f"{error} It was read as text."])
            if _CLEARLY_REGEX.search(pattern):
                yield self._exact(as_text)
            yield Found(remarks=["Nothing matches exactly; these match its words."])
        yield self._with_phrases_first(self._words(), phrases)
        yield self._exact(exact.literal(pattern))  # part of a word, or words that are too common to index

    def _with_phrases_first(self, found: Found, phrases: list[str]) -> Found:
        if phrases and found.hits:
            holders = {hit.key for hit in self._exact("|".join(map(exact.literal, phrases))).hits if hit.at >= 0}
            found.hits.sort(key=lambda hit: hit.key not in holders)
        return found

    def run(self) -> Found:
        remarks: list[str] = []
        for found in self._readings():
            remarks += found.remarks
            if found.hits and any(self.pieces(found.hits)):
                return Found(self._ordered(found.hits), remarks)
            if any("cut short" in remark for remark in found.remarks):
                break
        if self.indexed and self.spans:
            reindex.check_newest(self.reader.db, self.spans[-1])
        return Found([], [remark for remark in remarks if "match its words" not in remark])

    def _ordered(self, hits: list[Hit]) -> list[Hit]:
        if self.request.scope == "both":  # summaries repeat their sources, so only the best few compete with them
            later = [hit for hit in hits if hit.kind == index.SUMMARY][page.SUMMARIES_ON_A_PAGE :]
            skipped = set(map(id, later))
            hits = [hit for hit in hits if id(hit) not in skipped] + later
        if self.request.sort == "recency":
            return sorted((hit for hit in hits if hit.number >= 0 and hit.score >= hits[0].score / 2), reverse=True)
        return hits

    def pieces(self, hits: list[Hit]) -> Iterator[page.Piece | None]:
        for piece in page.pieces(self.reader.db, hits, self.terms):
            timely = piece and self.since <= piece.time < self.before
            yield piece if piece and timely and (self.request.scope != "files" or "passage at" in piece.label) else None


def grep(reader: Reader, request: Grep, vector: bytes | None = None) -> str:
    search = Search(reader, request, vector)
    found = search.run()
    hits, zone = found.hits[request.offset :], reader.settings.zone
    text, taken = page.fill(search.pieces(hits), reader.room_of(PAGE_TOKENS), zone, request.limit)
    remarks = list(dict.fromkeys(found.remarks))
    if not text:
        nothing = "No more matches" if found.hits else "No matches"
        where = " in the part searched" if remarks or request.since or request.before or request.file_ids else ""
        return " ".join([f"{nothing} for {to_json(search.pattern[:200])}{where}.", *remarks])
    if any(islice(search.pieces(hits[taken:]), 200)):
        given, default = msgspec.to_builtins(request), msgspec.to_builtins(Grep(pattern=""))
        changed = {name: value for name, value in given.items() if value != default[name]}
        remarks.append(next_call("lcm_grep", request, changed | {"offset": request.offset + taken}))
    return "\n".join([wrap("search results", text), *remarks])


def evidence(reader: Reader, request: Grep, most_tokens: int, vector: bytes | None = None) -> str:
    """The best passages, unwrapped, for a model to answer from."""
    search = Search(reader, request, vector)
    room = replace(reader.room, tokens=most_tokens, chars=most_tokens * 5)
    return page.fill(search.pieces(search.run().hits), room, reader.settings.zone, 1000)[0]
