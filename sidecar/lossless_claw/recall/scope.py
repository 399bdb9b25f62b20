"""Who may recall what. Every tool reads through a `Scope`, and this is the only place that makes one."""

from dataclasses import dataclass
from functools import cached_property

from msgspec import Struct

from lossless_claw.config import Settings
from lossless_claw.store import events, sessions
from lossless_claw.store.database import Database
from lossless_claw.store.events import Span
from lossless_claw.store.sessions import Session


class Caller(Struct, rename="camel"):
    """What the host says of the session that calls a tool. None of it comes from the model."""

    session_id: str = ""
    session_key: str = ""
    sender_is_owner: bool = False
    model: str = ""


@dataclass
class Scope:
    sessions: list[Session]
    current: Session | None = None
    only: int = 0  # the one session that the caller asked for, if any
    opens_any_id: bool = False

    @cached_property
    def spans(self) -> list[Span]:
        """What to search, in order of key. Others reach what a fork inherited only through its origin."""
        keys = {session.n: session.key for session in self.sessions}
        spans = []
        for session in sorted(self.sessions, key=lambda session: session.n):
            whole = session.key in (keys.get(session.origin), self.current and self.current.key)
            first = 1 if whole else session.inherited + 1
            last = session.head if session.reach is None else session.reach
            if first <= last and self.only in (0, session.n):
                spans.append(events.span(session.n, first, last))
        return spans

    def permits(self, key: int) -> bool:
        return self.opens_any_id or any(low <= key <= high for low, high in self.spans)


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
    if wide and key and _may_widen(db, settings, key, caller.sender_is_owner):
        others = sessions.outlines(db, None if settings.recall_scope == "all" else sessions.agent_of(key))
        found = {other.n: other for other in others if other.state != "deleted"} | found
    return Scope([session for session in found.values() if session.state != "staged"], current)


def operator_scope(db: Database, name: str | None) -> Scope:
    """For the command line, whose user can read the file anyway."""
    found = sessions.named(db, name) if name else sessions.recent(db)[::-1]
    return Scope(found, found[-1] if found else None, opens_any_id=True)
