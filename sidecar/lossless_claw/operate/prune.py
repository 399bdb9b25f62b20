"""Trimming old history. A session is only ever cut from its start, and its live context is spared."""

import asyncio
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lossless_claw import config, times
from lossless_claw.config import Settings
from lossless_claw.errors import InputError
from lossless_claw.store import erase, events, files, publications, sessions, summaries
from lossless_claw.store.database import Database
from lossless_claw.store.events import LAST_POSITION, PRUNED, Span
from lossless_claw.store.location import create_private
from lossless_claw.store.sessions import Session

if TYPE_CHECKING:
    from lossless_claw.services import Services

DAY_MS = 86_400_000
BATCH = 300
log = logging.getLogger("lcm")


class Cut(NamedTuple):
    session: Session
    span: Span
    messages: int
    whole: bool


def _is_over(db: Database, session: Session, named: bool) -> bool:
    """Whether the session has no live context to spare."""
    idle = session.updated < times.now() - DAY_MS
    superseded = sessions.by_key(db, session.key)[-1].n != session.n
    finished = named or superseded or session.state == "ended" or ":run:" in session.key
    return session.state == "deleted" or (idle and finished)


def _spared_from(db: Database, session: Session, settings: Settings) -> int:
    if layout := publications.layout_of(db, session.n):
        return layout.task or layout.cut + 1
    if session.profile:
        return (session.base if settings.new_session_retain_depth == -1 else session.floor) + 1
    tail = list(events.shown(db, events.span(session.n), newest_first=True, limit=settings.fresh_tail_count or 1))
    return tail[-1].position if tail else session.head + 1  # imported and never used: its fresh tail


def _cutoff_for_size(db: Database, spans: list[Span], size: int) -> int:
    """The time before which enough would go, with a little to spare."""
    excess = (db.bytes_used() - size) / erase.freed_per_byte(db) * 1.1
    for time, length in sorted(weight for span in spans for weight in erase.weights(db, span)):
        if excess <= 0:
            return time
        excess -= length
    return times.LATEST


def plan(db: Database, settings: Settings, before: int | None, patterns: Sequence[str], size: int | None) -> list[Cut]:
    chosen = [s for s in sessions.select(db) if not patterns or config.matches(s.key, patterns) or s.id in patterns]
    ends = {s.n: s.head if _is_over(db, s, bool(patterns)) else _spared_from(db, s, settings) - 1 for s in chosen}
    cutoff = times.LATEST if before is None else before
    if size is not None:
        cutoff = min(cutoff, _cutoff_for_size(db, [events.span(n, 1, end) for n, end in ends.items()], size))
    cuts = []
    for session in chosen:
        newer = events.during(db, events.span(session.n), cutoff, 2**62)
        end = min(ends[session.n], (newer.low & LAST_POSITION) - 1 if newer else session.head)
        if found := erase.unerased(db, events.span(session.n, 1, end)):
            cuts.append(Cut(session, *found, whole=end == session.head))
    return cuts


def archive(db: Database, cuts: list[Cut], path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists. Name a new file for the archive.")
    create_private(path)
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        for cut in cuts:
            file.writelines(f"{line}\n" for line in files.export(db, cut.session, cut.span))
        file.flush()
        os.fsync(file.fileno())


def apply(db: Database, cuts: list[Cut], progress: Callable[[], object]) -> None:
    """Summaries of a session that goes on are kept: they are what it remembers of the pruned part."""
    for cut in cuts:
        for low in range(cut.span.low, cut.span.high + 1, BATCH):
            with sessions.edit(db, cut.session.n) as session:
                erase.erase(db, session, Span(low, min(cut.span.high, low + BATCH - 1)), PRUNED)
            progress()
        with sessions.edit(db, cut.session.n) as session:
            touched = [s for s in summaries.of_session(db, session.n) if s.span.low <= cut.span.high]
            for summary in touched:
                if summary.depth == 0 and summary.due:
                    summaries.mark_due(db, summary.id, due=False)
            if cut.whole:
                summaries.delete(db, touched)
                publications.publish(db, session, None)
                session.focus = ""


def keep_trimmed(services: "Services") -> None:
    """With `retentionDays`: prune now, and then daily."""
    settings, loop = services.settings, asyncio.get_running_loop()

    def trim() -> None:
        with closing(Database(services.db.path)) as db:
            cuts = plan(db, settings, times.now() - settings.retention_days * DAY_MS, [], None)
            apply(db, cuts, lambda: None)
            erase.give_space_back(db)
        if cuts:
            log.info(
                "Pruned %d messages older than %d days", sum(cut.messages for cut in cuts), settings.retention_days
            )

    def daily() -> None:
        services.background.start("retention", lambda: asyncio.to_thread(trim))
        loop.call_later(DAY_MS / 1000, daily)

    if settings.retention_days:
        daily()
