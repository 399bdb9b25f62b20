"""What every tool works with: a database, a scope and the room for its answer."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from lossless_claw.config import Settings
from lossless_claw.errors import NotFoundError
from lossless_claw.messages import Json, to_json, well_formed
from lossless_claw.recall.requests import Scoped
from lossless_claw.recall.scope import Scope
from lossless_claw.store import events, summaries
from lossless_claw.store.database import Database
from lossless_claw.store.events import Span
from lossless_claw.tokens import count, host_chars


@dataclass(frozen=True)
class Room:
    """What a tool result may hold: in tokens, and in characters as the host counts them before it cuts one."""

    tokens: int
    chars: int
    count: Callable[[str], int] = count

    def share(self, text: str) -> float:
        return max(self.count(text) / self.tokens, host_chars(text) / self.chars)


@dataclass
class Reader:
    db: Database
    settings: Settings
    scope: Scope
    room: Room

    def room_of(self, most_tokens: int) -> Room:
        return replace(self.room, tokens=max(50, min(most_tokens, self.room.tokens)))

    def summary(self, name: str) -> summaries.Summary | None:
        found = summaries.get(self.db, well_formed(name.strip()))
        return found if found and all(map(self.scope.permits, found.span)) else None

    def span_of(self, name: str) -> Span:
        """The keys behind an id. A forbidden id gets the same answer as an absent one."""
        if found := self.summary(name):
            return found.span
        key = events.parse_id(name.strip())
        bits = events.hidden_bits(self.db, key) if key and self.scope.permits(key) else None
        if key is None or bits is None or bits & ~events.ERASED:
            raise NotFoundError(f"Nothing has the id {to_json(name[:80])} here. lcm_grep gives sum_ and msg_ ids.")
        return Span(key, key)


def next_call(tool: str, request: Scoped, arguments: Json) -> str:
    carried = {"allConversations": request.all_conversations, "conversationId": request.conversation_id}
    return f"More: {tool} {to_json({name: value for name, value in (arguments | carried).items() if value})}"
