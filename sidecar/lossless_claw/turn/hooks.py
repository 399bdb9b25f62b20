"""What the bridge sends with each hook. docs/protocol.md describes the calls."""

from msgspec import Struct

from lossless_claw.store.sessions import GLOBAL

PROTOCOL = 1


def full_key(key: str, agent_id: str) -> str:
    """With `session.scope` "global", every agent's session has that one key, so the agent is added."""
    return f"agent:{agent_id}:global" if key == GLOBAL and agent_id else key


class Ref(Struct, rename="camel", kw_only=True):
    session_id: str
    session_key: str = ""
    agent_id: str = ""
    window: int = 0
    model: str = ""  # provider/model

    @property
    def key(self) -> str:
        return full_key(self.session_key, self.agent_id)


class Page(Ref):
    lines: list[tuple[int, str]] = []  # the host's raw events as JSON text, each with its position
    saved: str = ""  # the cursor that the bridge believes we hold
    cursor: str = ""  # the cursor after this page
    more: bool = False
    fenced: bool = False  # the host ended the read before any running turn
    terminal: str = ""  # the last entry of a turn that has finished
    file: str = ""  # on hosts without a cursor: the transcript file, in place of `lines`


class Ask(Ref):
    budget: int
    reserve: int | None = None  # what the host has kept back for the reply, if it says
    prompt: str = ""
    tools: list[str] | None = None
    pending: int | None = None  # within a turn: the host's count of the turn so far
    retry: bool = False
    saved: str | None = None
    held: str = ""  # the version of the context that the bridge holds


class Compact(Ref):
    trigger: str = "manual"  # or overflow, or budget
    force: bool = True
    instructions: str = ""


class Spawn(Struct, rename="camel"):
    parent_key: str
    child_key: str
    agent_id: str = ""  # the parent's
