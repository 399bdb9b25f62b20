"""Who may recall what. Every tool reads through a `Scope`, and this is the only place that makes one."""

from dataclasses import dataclass

from msgspec import Struct

from lossless_claw.config import Settings
from lossless_claw.store import events, sessions
from lossless_claw.store.database import Database
from lossless_claw.store.sessions import Session


class Caller(Struct, rename="camel"):
    """What the host says of the session that calls a tool. None of it comes from the model."""

    session_id: str = ""
    session_key: str = ""
    sender_is_owner: bool = False
    model: str = ""


@dataclass
class Scope:
    db: Database
    sessions: list[Session]
    current: Session | None = None
    prefix: str | None = None  # also the sessions whose keys begin with this, but for deleted ones
    only: int = 0  # the one session that the caller asked for, if any
    opens_any_id: bool = False

    def bounds(self, only: int = 0) -> list[int]:
        """The first and last key of each span that may be read."""
        own_key = self.current.key if self.current else ""
        return sessions.bounds(self.db, self.sessions, self.prefix, own_key, only or self.only)

    def permits(self, key: int) -> bool:
        if self.opens_any_id:
            return True
        n = key >> events.POSITION_BITS
        bounds = self.bounds(n) if n and self.only in (0, n) else []
        return bool(bounds) and bounds[0] <= key <= bounds[1]


def _ancestors(db: Database, key: str) -> list[str] | None:
    """This key and those that spawned it. None for a sub-agent whose parent is not known."""
    keys = [key]
    while (parent := sessions.parent_of(db, keys[-1])) and parent.key not in keys:
        keys.append(parent.key)
    return None if ":subagent:" in keys[-1] else keys


def _may_widen(db: Database, settings: Settings, key: str, is_owner: bool) -> bool:
    if settings.recall_scope in ("session", "all"):
        return settings.recall_scope == "all"
    keys = _ancestors(db, key)
    if keys is None or len({sessions.agent_of(other) for other in keys}) > 1:
        return False
    if settings.recall_scope == "agent" or (":cron:" in key and settings.is_stateless(key)):
        return True
    # Who else has written in a session that is not stored cannot be known.
    private = all(settings.stores(other) and not {"group", "channel"} & {*other.split(":")} for other in keys)
    return is_owner and private and not any(s.guest for other in keys for s in sessions.by_key(db, other))


def scope_for(db: Database, settings: Settings, caller: Caller, *, wide: bool) -> Scope:
    """A session's own history and its sub-agents'; with `wide`, as much more as the operator allows."""
    current = sessions.by_id(db, caller.session_id)
    key = (current.key if current else "") if caller.session_key in ("", sessions.GLOBAL) else caller.session_key
    found = {session.n: session for session in sessions.by_key(db, key) if session.state != "deleted"}
    current = current or next(reversed(found.values()), None)
    if current and (current.state in ("deleted", "staged") or current.key not in (key, current.id)):
        current = None
    found |= {current.n: current} if current else {}
    level = [session for session in found.values() if session.reach != 0]
    while level := [child for child in sessions.children_of(db, level) if child.n not in found]:
        found |= {child.n: child for child in level}
    scope = Scope(db, [session for session in found.values() if session.state != "staged"], current)
    if wide and key and _may_widen(db, settings, key, caller.sender_is_owner):
        scope.prefix = "" if settings.recall_scope == "all" else f"agent:{sessions.agent_of(key)}:"
    return scope


def operator_scope(db: Database, name: str | None) -> Scope:
    """For the command line, whose user can read the file anyway."""
    if name:
        found = sessions.named(db, name)
        return Scope(db, found, found[-1], opens_any_id=True)
    # The prefix reaches all but deleted sessions. The newest are for `describe`, which names the current and 20 more.
    found = [*sessions.select(db, "state = 'deleted'"), *sessions.recent(db, 21)[::-1]]
    return Scope(db, found, found[-1] if found else None, prefix="", opens_any_id=True)
