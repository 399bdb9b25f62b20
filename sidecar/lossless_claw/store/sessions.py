"""Sessions, and which is a sub-agent of which."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from lossless_claw import times
from lossless_claw.errors import NotFoundError
from lossless_claw.messages import to_json, well_formed
from lossless_claw.store.database import Database
from lossless_claw.store.events import POSITION_BITS

GLOBAL = "global"  # a session key that names no agent


class Session(Struct):
    """Positions count the session's events from 1, in the order in which they were stored."""

    n: int
    id: str  # the host's sessionId
    key: str  # the host's sessionKey, which outlives the id
    source: str  # host, file or peer
    state: str = "open"  # or ended (a sub-agent), deleted, or staged (an import that has not finished)
    header: str = ""
    created: int = 0
    updated: int = 0  # the time of the newest message
    revision: int = 0  # changes whenever a cached view would be wrong
    cursor: str = ""
    seen: int = 0  # the position at the cursor; later events belong to a turn that may still be running
    head: int = 0  # the last position
    tip: int = 0  # the end of the live branch
    tip_entry: int = 0
    anchor: int = 0  # no branch forks before this
    floor: int = 0  # the context starts after this, the last /new or /reset
    base: int = 0  # the same, counting /reset only
    origin: int = 0  # the session that this one began as a copy of
    inherited: int = 0  # the end of that copy
    adopting: int = 0  # summaries are yet to be taken over, from the origin or from an import
    reach: int | None = None  # recall stops here: the rest was rewound away, or lives on in a copy
    guest: int = 0  # someone other than the owner has written here
    messages: int = 0
    tokens: int = 0
    reported: int = 0  # request tokens, as the provider counted them
    cached: int = 0  # those of them that came from its cache
    unindexed: int = 0  # positions up to this wait for a rebuild of the index
    embedded: int = 0
    profile: str = ""  # the window and model last seen
    focus: str = ""

    @property
    def agent(self) -> str:
        return agent_of(self.key)

    def changed(self) -> None:
        self.revision = random.getrandbits(62)  # random, so that a restored backup cannot repeat one


def agent_of(key: str) -> str:
    return key.split(":")[1] if key.startswith("agent:") else ""


def select(db: Database, where: str = "state != 'staged' ORDER BY n", *values: object) -> list[Session]:
    return [Session(*row) for row in db.rows(f"SELECT * FROM sessions WHERE {where}", *values)]


def get(db: Database, n: int) -> Session:
    for session in select(db, "n = ?", n):
        return session
    raise NotFoundError(f"There is no session number {n}. `lcm sessions` lists them.")


def by_id(db: Database, session_id: str) -> Session | None:
    return next(iter(select(db, "id = ?", well_formed(session_id))), None)


def by_key(db: Database, key: str) -> list[Session]:
    """Oldest first."""
    return select(db, "key = ? AND state != 'staged' ORDER BY source != 'peer', n", well_formed(key))


def recent(db: Database, limit: int = -1) -> list[Session]:
    return select(db, "state != 'staged' ORDER BY updated DESC, n DESC LIMIT ?", limit)


def named(db: Database, name: str) -> list[Session]:
    """The sessions that a person means by an id, a key or a number."""
    found = select(db, "id = ? AND state != 'staged'", well_formed(name)) or by_key(db, name)
    if not found and name.isdecimal() and len(name) < 10:
        found = [get(db, int(name))]
    if not found:
        raise NotFoundError(f"No session has the id or key {name!r}. `lcm sessions` lists them.")
    return found


def create(db: Database, session_id: str, key: str, source: str, state: str = "open") -> Session:
    session = Session(0, well_formed(session_id), well_formed(key), source, state, created=times.now())
    values = astuple(session)[1:]
    session.n = db.value(f"INSERT INTO sessions VALUES (NULL{', ?' * len(values)}) RETURNING n", *values)
    return session


@contextmanager
def edit(db: Database, n: int) -> Iterator[Session]:
    """Read a session inside a write transaction, and save the fields that the block changes."""
    with db.write():
        session = get(db, n)
        before = astuple(session)
        yield session
        fields = zip(Session.__struct_fields__, before, astuple(session), strict=True)
        if changes := {name: new for name, old, new in fields if new != old}:
            db.run(f"UPDATE sessions SET {' = ?, '.join(changes)} = ? WHERE n = ?", *changes.values(), n)


def set_state(db: Database, found: list[Session], state: str) -> None:
    numbers = to_json([session.n for session in found])
    db.run("UPDATE sessions SET state = ? WHERE n IN (SELECT value FROM json_each(?))", state, numbers)


def link_child(db: Database, parent: int, child_key: str) -> None:
    db.run("INSERT OR REPLACE INTO children VALUES (?, ?, ?)", child_key, parent, times.now())


def unlink_child(db: Database, child_key: str) -> None:
    db.run("DELETE FROM children WHERE key = ?", child_key)


def move_children(db: Database, old: int, new: int, spawned_by: int) -> None:
    db.run("UPDATE children SET parent = ? WHERE parent = ? AND created <= ?", new, old, spawned_by)


def parent_of(db: Database, key: str) -> Session | None:
    return next(iter(select(db, "n = (SELECT parent FROM children WHERE key = ?)", well_formed(key))), None)


def children_of(db: Database, parents: list[Session]) -> list[Session]:
    where = "key IN (SELECT key FROM children WHERE parent IN (SELECT value FROM json_each(?)))"
    return select(db, where, to_json([parent.n for parent in parents]))


def bounds(db: Database, listed: list[Session], prefix: str | None, own_key: str, only: int) -> list[int]:
    """First and last key, in order, of what can be recalled of the listed sessions and of those with a key prefix.

    What a fork inherited is reached through its origin, except by the fork itself. A rewind's copy is the live one.
    """
    chosen = "n IN (SELECT value FROM json_each(:listed))"
    if prefix is not None:
        has_prefix = "+key BETWEEN :prefix AND :prefix || char(0x10ffff)"
        chosen = f"({has_prefix} AND state NOT IN ('deleted', 'staged') OR {chosen})"
    whole = f"NOT inherited OR key IN (:own_key, (SELECT key FROM sessions WHERE n = this.origin AND {chosen}))"
    spans = f"""SELECT n << {POSITION_BITS} AS base, iif({whole}, 1, inherited + 1) AS first,
        ifnull(reach, head) AS last FROM sessions AS this
        WHERE {chosen} AND first <= last {"AND n = :only" if only else ""} ORDER BY n"""
    values = {"listed": to_json([one.n for one in listed]), "prefix": prefix, "own_key": own_key, "only": only}
    sql = f"SELECT group_concat((base + first) || ',' || (base + last)) FROM ({spans})"
    return msgspec.json.decode(f"[{db.connection.execute(sql, values).get or ''}]", type=list[int])


def imported_as(db: Database, session_id: str) -> list[Session]:
    """The peer's conversations that have this id, and that are not merged with the host's transcript."""
    return select(db, "id >= ?1 AND id < ?1 || '$' AND source = 'peer' AND state != 'staged' ORDER BY n", session_id)


def totals(db: Database) -> dict[str, int]:
    sums = ("messages", "tokens", "reported", "cached", "unindexed")
    columns = ", ".join(f"ifnull(sum({name}), 0)" for name in sums)
    row = db.row(f"SELECT count(*), ifnull(max(updated), 0), {columns} FROM sessions WHERE state != 'staged'")
    return dict(zip(("sessions", "updated", *sums), row, strict=True))


class Profile(Struct):
    """What the host last told us of a session's requests, and what the provider's counts have taught us."""

    window: int = 0
    room: int = 0  # for history, after the system prompt and the reply's reserve
    reserve: int = 0
    model: str = ""
    scale: float = 1.0  # the provider's count over ours
    shrink: float = 1.0  # grows with each overflow that our count did not foresee
    shrunk_at: int = 0
    size: int = 0  # of the last context
    can_recall: bool = True  # the host offered the model our tools


def profile_of(session: Session) -> Profile:
    return msgspec.json.decode(session.profile or "{}", type=Profile)
