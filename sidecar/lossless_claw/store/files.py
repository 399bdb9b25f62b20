"""Transcript files in and out."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice
from pathlib import Path

from lossless_claw import times
from lossless_claw.config import Settings
from lossless_claw.errors import InputError
from lossless_claw.messages import Json, to_json
from lossless_claw.store import events, intake, lineage, sessions
from lossless_claw.store.database import Database
from lossless_claw.store.sessions import Session
from lossless_claw.transcript import Entry, FilePlace, fingerprint, read_file

BATCH = 500  # events in one transaction, so that other writers get their turn


@dataclass
class Imported:
    sessions: int = 0
    messages: int = 0
    left_out: int = 0  # sessions that the settings say are never stored
    problems: list[str] = field(default_factory=list)


def _batches(path: Path, place: FilePlace, problems: list[str]) -> Iterator[tuple[Json, list[Entry]]]:
    """Entries, with the header of the session that they belong to."""
    header: Json = {}
    known = len(problems)
    batch: list[Entry] = []
    for entry in read_file(path, place):
        if isinstance(entry, InputError):
            problems.append(str(entry))
            continue
        opens = entry.event["type"] == "session"
        if batch and (opens or len(batch) == BATCH):
            yield header, batch
            batch = []
        if opens or not header:  # a file without a header is known by its first line
            header = {"id": f"file-{fingerprint(to_json(entry.event)) % 2**48:012x}"}
            header |= {name: value for name, value in entry.event.items() if value} if opens else {}
        batch.append(entry)
    if not batch:
        why = f"line {problems[known].removeprefix(f'{path}:')}" if problems[known:] else "it is empty"
        raise InputError(f"{path} holds no transcript events ({why}). A transcript is JSON Lines in UTF-8.")
    yield header, batch


def first_session(path: Path, problems: list[str]) -> tuple[str, Iterator[Entry]]:
    session_id, batches = next(groupby(_batches(path, FilePlace(), problems), lambda pair: str(pair[0]["id"])))
    return session_id, (entry for _, batch in batches for entry in batch)


def import_file(
    db: Database, settings: Settings, path: Path, result: Imported, progress: Callable[[int], object]
) -> None:
    place, seen, done = FilePlace(), set(), 0
    for header, batch in _batches(path, place, result.problems):
        session_id = str(header["id"])
        key = str(header.get("sessionKey") or session_id)
        first = session_id not in seen
        seen.add(session_id)
        if not settings.stores(key) and settings.enabled:
            result.left_out += first
            continue
        with db.write():
            n = (sessions.by_id(db, session_id) or sessions.create(db, session_id, key, "file")).n
            with sessions.edit(db, n) as session:
                before = session.messages
                intake.append(db, session, batch, restore=bool(header.get("archive")))
                session.seen = session.head if session.source == "file" else session.seen
                if session.adopting and session.origin and session.inherited < session.head:
                    lineage.inherit(db, session)
                    session.adopting = 0
        result.sessions += first
        result.messages += session.messages - before
        progress(place.offset - done)
        done = place.offset


def read_growing(path: Path, cursor: str, limit: int) -> tuple[list[Entry], list[str], str, bool]:
    """The next entries of a file that a host is writing, its bad lines, the new cursor, and whether there is more."""
    *saved, mark = json.loads(cursor) if cursor.startswith("[") else (0, 0, 0, 0)
    place = FilePlace(*saved)

    def before(offset: int) -> int:
        with path.open("rb") as file:
            file.seek(max(0, offset - 200))
            return fingerprint(file.read(min(offset, 200)).hex())

    if mark != before(place.offset):  # the file was rewritten
        place = FilePlace()
    read = list(islice(read_file(path, place, growing=True), limit))
    cursor = to_json([place.offset, place.line, place.position, before(place.offset)])
    entries = [entry for entry in read if isinstance(entry, Entry)]
    return entries, [str(error) for error in read if isinstance(error, InputError)], cursor, len(read) == limit


def export(db: Database, session: Session, within: events.Span | None = None) -> Iterable[str]:
    """A session as transcript lines, with the key that the host's header lacks. With `within`, as an archive."""
    header = (
        json.loads(session.header) if session.header else {"type": "session", "timestamp": times.iso(session.created)}
    )
    header["id"] = session.id.partition("#peer")[0] if session.source == "peer" else session.id
    header |= {"sessionKey": session.key} if session.key != session.id else {}
    yield to_json(header | ({"archive": True} if within else {}))
    for position, (_, entry, body) in enumerate(events.bodies(db, within or events.span(session.n)), 1):
        line = db.unpack(body)
        if entry != intake.entry_hash(session, f"#{position}") and not (event := json.loads(line)).get("id"):
            line = to_json(event | {"lcmEntry": f"={entry + 2**63:016x}"})  # its position no longer names it
        yield line
