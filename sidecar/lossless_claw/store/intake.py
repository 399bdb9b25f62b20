"""The one way in: every message, from any host or file, is stored by `append`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lossless_claw import messages, times, tokens
from lossless_claw.errors import StoreError
from lossless_claw.messages import Json, Role, to_json
from lossless_claw.store import branches, events, index, sessions
from lossless_claw.store.database import Database
from lossless_claw.store.events import ERASED, FORGOTTEN, LAST_POSITION, OFF_BRANCH, PRUNED, SIDE, UNSHOWABLE, Stored
from lossless_claw.store.sessions import Session
from lossless_claw.transcript import Entry, fingerprint, message_in, time_of

_EXPORTED = re.compile("=[0-9a-f]{16}")  # an entry hash, as `export` writes it for an event without an id


class _Twin(NamedTuple):
    """An event with the same entry id, in this session or in another."""

    key: int
    time: int
    hidden: int


class _Row(NamedTuple):
    key: int
    entry: int
    parent: int | None  # None for the event before it
    role: int
    hidden: int
    time: int
    body: bytes | None


def entry_hash(session: Session, entry_id: str) -> int:
    """An id that is only a position says nothing about other sessions."""
    if entry_id.startswith("=") and _EXPORTED.fullmatch(entry_id):
        return int(entry_id[1:], 16) - 2**63
    return fingerprint(f"{session.id}{entry_id}" if entry_id.startswith("#") else entry_id)


def digest(session: Session, message: Json, time: int) -> int:
    """Recognises a forgotten message when the host offers it again under a new id."""
    return fingerprint(f"{session.key} {message.get('role')} {time // 1000} {messages.text_of(message)}")


def append(db: Database, session: Session, entries: Sequence[Entry], *, restore: bool = False) -> list[Stored]:
    """Store what is new in a session that is being edited, and return the new messages.

    With `restore`, pruned messages come back.
    """
    intake = _Intake(db, session, entries)
    for entry, hashed in zip(entries, intake.hashes, strict=True):
        if entry.event["type"] == "session":
            session.header = session.header or messages.json_bytes(entry.line).decode()
        elif (known := intake.twin_in(session.n, hashed)) is None:
            intake.add(entry, hashed)
        elif restore and known.hidden & ERASED == PRUNED:
            intake.restore(entry, known)
    intake.flush()
    return intake.new


def position_of(db: Database, session: Session, entry_id: object) -> int | None:
    sql = f"SELECT key & {LAST_POSITION} FROM events WHERE entry = ? AND key BETWEEN ? AND ?"
    position: int | None = db.value(sql, entry_hash(session, str(entry_id)), *events.span(session.n))
    return position


class _Intake:
    def __init__(self, db: Database, session: Session, entries: Sequence[Entry]) -> None:
        self.db, self.session = db, session
        self.hashes = [entry_hash(session, entry.id) for entry in entries]
        self.twins: dict[int, list[_Twin]] = defaultdict(list)
        sql = "SELECT entry, events.key, time, hidden FROM json_each(?) JOIN events ON entry = value"
        for hashed, *twin in db.rows(sql, to_json(self.hashes)):
            self.twins[hashed].append(_Twin(*twin))
        self.imported = [other.n for other in sessions.imported_as(db, session.id)] if session.adopting else []
        self.any_forgotten = db.value("SELECT 1 FROM forgotten LIMIT 1")
        self.rows: list[tuple[Json, _Row]] = []  # not yet written, each with its message if it is one
        self.unindexed: list[Stored] = []
        self.new: list[Stored] = []

    def twin_in(self, session: int, hashed: int) -> _Twin | None:
        for twin in self.twins[hashed]:
            if twin.key >> events.POSITION_BITS == session:
                return twin
        return None

    def flush(self) -> None:
        """Tokens are counted on a second core while this one indexes."""
        weights = tokens.start_weighing([message for message, _ in self.rows])
        index.add(self.db, self.unindexed)
        values = []
        for (message, row), weight in zip(self.rows, weights(), strict=True):
            values.append((*row, *weight) if message else (*row, 0, 0))
            self.session.tokens += weight.tokens if message and row.body else 0
        columns = "key, entry, parent, role, hidden, time, body, tokens, size"
        self.db.connection.executemany(f"INSERT INTO events ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", values)
        self.rows, self.unindexed = [], []

    def add(self, entry: Entry, hashed: int) -> None:
        session, event = self.session, entry.event
        if session.head == LAST_POSITION:
            raise StoreError(f"The session {session.key} has {LAST_POSITION:,} events, the limit. Start another.")
        message, time = message_in(event) or {}, time_of(event) or session.updated or times.now()
        aside = event.get("appendMode") == "side" and event["type"] != "leaf"
        parent = self._follow(event, aside)
        key, role = events.key_of(session.n, session.head + 1), messages.role_of(message) if message else Role.NONE
        hidden = self._admit(Stored(key, role, time, 0, 0, hashed, message), event) if message else UNSHOWABLE
        hidden |= OFF_BRANCH | SIDE if aside else 0
        # After each tool call the host lists every tool result in the window again. Only the event's place is kept.
        line = to_json(event | {"data": {}}) if event.get("customType") == "openclaw.cache-ttl" else entry.line
        body = None if hidden & ERASED else self.db.pack(line)
        row = _Row(key, hashed, None if parent == session.head else parent, role, hidden, time, body)
        self.rows.append((message, row))
        self.twins[hashed].append(_Twin(key, time, hidden))
        session.head += 1
        if not aside:
            session.tip, session.tip_entry = session.head, hashed
        if event["type"] == "reset" and not aside:
            self.flush()
            first_kept = position_of(self.db, session, event.get("firstKeptEntryId"))
            branches.reset(self.db, session, first_kept, event.get("reason"))

    def _admit(self, stored: Stored, event: Json) -> int:
        """Count a message in, and return the bits that hide it."""
        session, message = self.session, stored.message
        copies = [
            twin
            for twin in self.twins[stored.entry]
            if twin.time // 1000 == stored.time // 1000 or twin.key >> events.POSITION_BITS in self.imported
        ]
        if copies and not session.origin and not session.updated:
            self._find_origin(stored, copies)
        if copies and self.twin_in(session.origin, stored.entry):
            session.inherited = stored.position
        first, session.updated = not session.updated, max(session.updated, stored.time)
        session.guest |= messages.is_from_guest(message)
        # A summary by the host matters only where the messages behind it are gone.
        showable = first if event["type"] == "compaction" else messages.is_showable(message)
        hidden = 0 if showable and not (messages.is_bare_ack(message) and self._hide_idle_wake()) else UNSHOWABLE
        for twin in copies:
            hidden |= twin.hidden & ERASED
        if self.any_forgotten:
            found = self.db.value("SELECT 1 FROM forgotten WHERE digest = ?", digest(session, message, stored.time))
            hidden |= FORGOTTEN if found else 0
        if not hidden & ERASED:
            self._count(stored, hidden, event)
        return hidden

    def _count(self, stored: Stored, hidden: int, event: Json) -> None:
        session = self.session
        session.messages += event["type"] == "message"
        if stored.role == Role.ASSISTANT and "usage" in stored.message and stored.position > session.inherited:
            cached = messages.field(stored.message, "usage", "cacheRead")
            session.reported += min(messages.reported_tokens(stored.message), 10**9)
            session.cached += min(cached, 10**9) if isinstance(cached, int) else 0
        self.new.append(stored)
        if not hidden & UNSHOWABLE and stored.position > session.unindexed:
            self.unindexed.append(stored)

    def restore(self, entry: Entry, known: _Twin) -> None:
        sql = f"UPDATE events SET body = ?, hidden = hidden & ~{PRUNED} WHERE key = ? AND body ISNULL"
        for row in self.db.all(
            f"{sql} RETURNING key, role, time, tokens, size, entry", self.db.pack(entry.line), known.key
        ):
            stored = Stored._make((*row, message_in(entry.event) or {}))
            self._count(stored, known.hidden, entry.event)
            self.session.tokens += stored.tokens
        self.session.embedded = 0
        self.session.changed()

    def _hide_idle_wake(self) -> bool:
        """Hide the heartbeat or other wake that is now ending, if nothing was said or done in it."""
        self.flush()
        for stored in events.newest(self.db, events.span(self.session.n), 5):
            if messages.is_wake(stored.message):
                branches.hide_after(self.db, self.session, stored.position - 1, UNSHOWABLE)
                return True
            if not messages.is_idle_step(stored.message):
                break
        return False

    def _find_origin(self, first: Stored, copies: list[_Twin]) -> None:
        """A fork or a rewind opens with a copy of another session's entries."""
        db, session = self.db, self.session
        parent = sessions.parent_of(db, session.key)
        found = [(sessions.get(db, twin.key >> events.POSITION_BITS), twin.key) for twin in copies]
        found = [
            (other, key)
            for other, key in found
            if other.agent == session.agent
            and other.source != "peer"
            and all(same.message == first.message for same in events.load(db, [key]).values())
        ]
        if not found:
            return
        origin, key = max(found, key=lambda pair: (pair[0].key == session.key, pair[0] == parent, pair[0].n))
        session.origin, session.adopting = origin.n, 1
        if origin.key == session.key:
            with sessions.edit(db, origin.n) as rewound:
                before = events.span(origin.n, 1, (key & LAST_POSITION) - 1)
                rewound.reach = before.high & LAST_POSITION if events.ends(db, before) else 0

    def _follow(self, event: Json, aside: bool) -> int:
        """The position of an event's parent. Unless the event is put aside, the parent's branch becomes the live one.

        The host rewrites a transcript by putting a chain of copies aside, then naming its end in a `leaf` event.
        """
        db, session, is_leaf = self.db, self.session, event["type"] == "leaf"
        parent_id = event.get("targetId" if is_leaf else "parentId", ...)
        if parent_id is ... or entry_hash(session, str(parent_id)) == session.tip_entry:
            return session.tip
        self.flush()
        parent = 0 if parent_id is None else position_of(db, session, parent_id)
        if parent is None or parent == session.tip:
            return session.tip
        if aside:
            return parent
        if not is_leaf and (events.hidden_bits(db, events.key_of(session.n, parent)) or 0) & SIDE:
            return session.tip
        return parent if branches.switch_to(db, session, parent) else session.tip
