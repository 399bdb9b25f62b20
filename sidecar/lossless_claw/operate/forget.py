"""Erasing for good: messages, their copies, and all that was derived from them."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from lossless_claw.config import Settings
from lossless_claw.errors import InputError
from lossless_claw.messages import Role, to_json
from lossless_claw.store import erase, events, lineage, publications, sessions, summaries
from lossless_claw.store.database import Database
from lossless_claw.store.events import FORGOTTEN, LAST_POSITION, POSITION_BITS
from lossless_claw.store.summaries import Summary
from lossless_claw.summarize import plan, standin

SHORTEST = 2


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


def _strings(value: object) -> list[str]:
    nested = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return [str(value)] if nested is None else [text for item in nested for text in _strings(item)]


def _holds(line: str, needle: str) -> bool:
    """In any value, thinking and metadata included, whatever its case and spacing."""
    longest = max(needle.split(), key=len)
    if to_json(longest)[1:-1] not in line.casefold() and "\\u" not in line and "\\/" not in line:
        return False
    event = json.loads(line)
    values = [value for name, value in event.items() if name not in ("type", "id", "parentId", "timestamp")]
    return any(needle in _plain(text) for text in _strings(values))


def _quoting(db: Database, doomed: Doomed) -> set[int]:
    """Results of our tools that show any of it, and answers that a model may have drawn from it."""
    names = {*map(events.message_id, doomed.keys), *(summary.id for summary in doomed.summaries)}
    touched, found = doomed.by_session(), set()
    for key, line in events.lines_with_role(db, Role.RECALL):
        answered = key >> POSITION_BITS in touched and '"lcm_expand_query"' in line
        if answered or not names.isdisjoint(re.findall(r"(?:msg|sum)_[0-9a-f_]+", line)):
            found.add(key)
    return found


def find(db: Database, name: str | None, text: str | None, progress: Callable[[], object]) -> Doomed:
    doomed = Doomed(_plain(text or ""))
    if text is not None and len(doomed.needle) < SHORTEST:
        raise InputError(f"The text to forget needs at least {SHORTEST} characters.")
    everyone = sessions.select(db, "1")
    for session in sessions.named(db, name) if name else everyone:
        doomed.whole |= set() if text else {session.n}
        for key, _, body in events.bodies(db, events.span(session.n)):
            if not text or _holds(db.unpack(body), doomed.needle):
                doomed.keys.add(key)
            progress()
    doomed.keys |= lineage.copies_of(db, doomed.keys)
    for n, keys in doomed.by_session().items():
        above = {
            s.id: s
            for key in keys
            for s in (summaries.covering(db, n, key & LAST_POSITION) if n not in doomed.whole else ())
        }
        doomed.summaries += summaries.of_session(db, n) if n in doomed.whole else above.values()
    for session in everyone if text and not name else sessions.named(db, name) if text and name else ():
        for summary in list(summaries.of_session(db, session.n)):
            if doomed.needle in _plain(summary.text + summary.pointers + summary.instructions):
                doomed.summaries += [
                    s for s in summaries.covering(db, session.n, summary.first) if s.depth >= summary.depth
                ]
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
