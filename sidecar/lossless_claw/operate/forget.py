"""Erasing for good: messages, their copies, and all that was derived from them."""

import json
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from lossless_claw.config import Settings
from lossless_claw.errors import InputError
from lossless_claw.messages import Role, to_json
from lossless_claw.store import erase, events, lineage, publications, sessions, summaries
from lossless_claw.store.database import Database
from lossless_claw.store.events import FORGOTTEN, POSITION_BITS
from lossless_claw.store.summaries import Summary
from lossless_claw.summarize import plan, standin

SHORTEST = 2
_BOOKKEEPING = re.compile(
    "type|role|id|timestamp|usage|api|provider|model|stopReason|name|toolName|isError|idempotencyKey|transport|"
    r"mimeType|data|senderIsOwner|customType|(?!sender)\w+Id|\w*[sS]ignature"
)


@dataclass
class Doomed:
    needle: str = ""
    keys: set[int] = field(default_factory=set)
    whole: set[int] = field(default_factory=set)  # sessions
    summaries: list[Summary] = field(default_factory=list)  # each after its sources

    def by_session(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = defaultdict(list)
        for key in sorted(self.keys):
            found[key >> POSITION_BITS].append(key)
        return found


def _plain(text: str) -> str:
    return " ".join(text.split()).casefold()


def _strings(value: object, given: bool = False) -> list[str]:
    """Every value but the host's bookkeeping. In what a tool was given or gave back, nothing is bookkeeping."""
    if isinstance(value, dict):
        kept = [(name, item) for name, item in value.items() if given or not _BOOKKEEPING.fullmatch(name)]
        return [text for name, item in kept for text in _strings(item, given or name in ("arguments", "details"))]
    return [text for item in value for text in _strings(item, given)] if isinstance(value, list) else [str(value)]


def _holds(line: str, needle: str) -> bool:
    """Thinking and senders' names included, whatever the case and spacing."""
    longest = max(needle.split(), key=len)
    if to_json(longest)[1:-1] not in line.casefold() and "\\u" not in line and "\\/" not in line:
        return False
    return any(needle in _plain(text) for text in _strings(json.loads(line)))


def _quoting(db: Database, doomed: Doomed) -> set[int]:
    """Results of our tools that show any of it, and answers that a model may have drawn from it."""
    names = {*map(events.message_id, doomed.keys), *(summary.id for summary in doomed.summaries)}
    touched, found = doomed.by_session(), set()
    for key, line in events.lines_with_role(db, Role.RECALL):
        answered = key >> POSITION_BITS in touched and '"lcm_expand_query"' in line
        if answered or not names.isdisjoint(re.findall(r"(?:msg|sum)_[0-9a-f_]+", line)):
            found.add(key)
    return found


def _any_in(keys: list[int], within: events.Span) -> bool:
    return bisect_left(keys, within.low) < bisect_right(keys, within.high)


def find(db: Database, name: str | None, text: str | None, progress: Callable[[], object]) -> Doomed:
    doomed = Doomed(_plain(text or ""))
    if text is not None and len(doomed.needle) < SHORTEST:
        raise InputError(f"The text to forget needs at least {SHORTEST} characters.")
    searched = sessions.named(db, name) if name else sessions.select(db, "1")
    for session in searched:
        if not text:  # with its tombstones, whose copies may be whole
            doomed.whole.add(session.n)
            doomed.keys.update(range(events.key_of(session.n, 1), events.key_of(session.n, session.head) + 1))
        for key, _, body in events.bodies(db, events.span(session.n)) if text else ():
            doomed.keys.update([key] if _holds(db.unpack(body), doomed.needle) else [])
            progress()
    doomed.keys |= lineage.copies_of(db, doomed.keys)
    for n, keys in doomed.by_session().items():
        doomed.summaries += [s for s in summaries.of_session(db, n) if _any_in(keys, s.span)]
    for summary in [s for session in searched for s in summaries.of_session(db, session.n)] if text else ():
        if doomed.needle in _plain(summary.text + summary.pointers + summary.instructions):
            doomed.summaries += summaries.upwards(db, summary)
    doomed.summaries = sorted({summary.id: summary for summary in doomed.summaries}.values(), key=lambda s: s.depth)
    doomed.keys |= _quoting(db, doomed)
    return doomed


def apply(db: Database, settings: Settings, doomed: Doomed, progress: Callable[[], object]) -> None:
    """Summaries that drew on it become stand-ins of what is left, for a model to rewrite on next use."""
    keys, redo = doomed.by_session(), defaultdict(list)
    for old in doomed.summaries:
        redo[old.session].append(old)
    for n in {*keys, *redo, *doomed.whole}:
        with sessions.edit(db, n) as session:
            for key in keys.get(n, ()):
                erase.erase(db, session, events.Span(key, key), FORGOTTEN)
                progress()
            if n in doomed.whole:
                summaries.delete_after(db, n, 0)
                session.header = ""
            for old in redo[n]:
                if summary := summaries.get(db, old.id):
                    summary.instructions = ""
                    summaries.save(
                        db, standin.write(db, summary, plan.targets_for(settings, 40 * summary.size), settings)
                    )
            publications.publish(db, session, None)
    names = {*map(events.message_id, doomed.keys)}
    for session in sessions.select(db, "focus != ''"):
        quoted = names.intersection(re.findall(r"msg_\w+", session.focus)) or (doomed.needle or "\0") in _plain(
            session.focus
        )
        if quoted or session.n in {*keys, *redo}:
            with sessions.edit(db, session.n) as session:
                session.focus = ""
                session.changed()
    erase.scrub(db, progress)
