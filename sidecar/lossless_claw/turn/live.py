"""What the engine keeps in memory for a session in use. Losing it costs time, never data."""

from dataclasses import dataclass, field

from lossless_claw import messages, times, tokens
from lossless_claw.context import budget as budgets
from lossless_claw.context.shape import Item
from lossless_claw.context.view import Mirror, View
from lossless_claw.messages import Role
from lossless_claw.store.events import Stored
from lossless_claw.store.sessions import Profile, Session
from lossless_claw.turn.hooks import Ask

MOST_SCALE = 3.0


@dataclass
class Note:
    """A recall note that has been shown for a turn, and is saved only if that turn is."""

    text: str
    item: Item
    prompt: str
    revision: int

    def belongs_to(self, stored: Stored, session: Session) -> bool:
        said = messages.prose(stored.message).strip()
        return self.revision == session.revision and bool(said) and (said in self.prompt or self.prompt in said)


@dataclass
class Live:
    profile: Profile
    view: View | None = None
    mirror: Mirror = field(default_factory=Mirror)
    note: Note | None = None
    prompt_size: int = 0
    end: int | None = None  # where history ends for the running turn
    expected: int = 0  # the size of the request that we last assembled, until the provider's count of it is seen
    compacted: bool = False  # the host has forced a compaction, and will now try the turn again
    prepared: int = -1  # the position up to which background work has been asked for

    def see(self, window: int, model: str) -> None:
        """Another model or window makes what we have learnt void."""
        old = self.profile
        if (model and old.model and model != old.model) or (window and window != old.window):
            self.profile, self.prepared = Profile(window or old.window, model=old.model, size=old.size), -1
        self.profile.model = model or old.model

    def begin_turn(self, ask: Ask) -> None:
        """Take in the model, the budget and the tools of a turn's first call."""
        self.see(0, ask.model)
        offered, window, reserve, prompt = ask.budget, ask.window, ask.reserve, ask.prompt
        whole_window = reserve is None and offered >= window
        if reserve is None:
            window = offered
        elif (window := window or self.profile.window) < offered + reserve:
            window = offered + reserve + budgets.SYSTEM_PROMPT
        self.see(window, "")
        self.prompt_size = tokens.size_of(prompt) if prompt else 0
        if not whole_window:  # the host has taken the prompt off; put it back, so that the room is the same each turn
            offered += int(tokens.host_chars(prompt) * 0.3)
        self.profile.reserve = budgets.reserve_for(window) if whole_window else reserve or 0
        self.profile.room = max(1, budgets.room_from(offered, whole_window, has_tools=ask.tools != []))
        self.profile.can_recall = ask.tools is None or "lcm_grep" in ask.tools

    def calibrate(self, new: list[Stored]) -> None:
        """Compare the provider's count of a request that we assembled with our own."""
        reply = next((stored.message for stored in new if stored.role == Role.ASSISTANT), None)
        if reply and self.expected:
            reported = messages.reported_tokens(reply)
            if reported and f"{reply.get('provider')}/{reply.get('model')}" == self.profile.model:
                self.profile.scale = round(max(1.0, min(MOST_SCALE, reported / self.expected)), 2)
            self.expected = 0

    def overflowed(self) -> None:
        """The provider refused a request that fitted by our count."""
        profile = self.profile
        recent = times.now() < profile.shrunk_at + budgets.SHRINK_LASTS_MS
        profile.shrink, profile.shrunk_at = min(MOST_SCALE, (profile.shrink if recent else 1) * 1.25), times.now()
