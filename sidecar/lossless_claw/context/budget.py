"""How much room history has, and how that room is shared out. All figures are sizes: see `tokens.Weight`."""

from collections.abc import Iterable
from dataclasses import dataclass

from lossless_claw import times
from lossless_claw.config import Settings
from lossless_claw.messages import RESULTS, Role
from lossless_claw.store.sessions import Profile

DEFAULT_WINDOW = 128_000
TOOL_SCHEMAS = 5000  # the host's budget leaves these out
SYSTEM_PROMPT = 8000  # assumed until the host tells us
REFERENCE_SIZE = 300  # at most, for a message that is shown by reference
SHORT_TAIL = 0.4  # of the threshold: what stays verbatim when the whole fresh tail does not fit
SHRINK_LASTS_MS = 86_400_000


@dataclass(frozen=True, slots=True)
class Budget:
    limit: int  # history never exceeds this
    threshold: int  # summaries are published when it passes this
    overhead: int  # the system prompt and the tools
    ceiling: int  # what history and a running turn may reach together
    large: int  # a larger message is shown by reference
    tail_count: int
    tail_size: int

    def cost(self, role: int, size: int) -> int:
        return REFERENCE_SIZE if self.is_large(role, size) else size

    def is_large(self, role: int, size: int) -> bool:
        return size > self.large and role != Role.RECALL  # a recall result is never swapped for a reference


def reserve_for(window: int) -> int:
    """What the host keeps back for the reply by default."""
    return min(20_000, window // 4)


def room_from(offered: int, is_whole_window: bool, has_tools: bool) -> int:
    """The room for history, given the budget that the host offered. Older hosts offer the whole window."""
    if is_whole_window:
        offered -= reserve_for(offered) + min(SYSTEM_PROMPT, offered // 4)
    return offered - (min(TOOL_SCHEMAS, int(offered * 0.3)) if has_tools else 0)


def budget_for(settings: Settings, profile: Profile) -> Budget:
    window = profile.window or DEFAULT_WINDOW
    reserve = profile.reserve if profile.room else reserve_for(window)
    room = profile.room or room_from(window, is_whole_window=True, has_tools=True)
    overhead = max(0, window - reserve - room)
    scale = profile.scale * (profile.shrink if times.now() < profile.shrunk_at + SHRINK_LASTS_MS else 1)
    cap = settings.max_assembly_token_budget or window
    limit = min(cap, room, max(room // 5, int((window - reserve) / scale) - overhead))
    share = settings.context_threshold
    threshold = min(limit, share * cap, max(share * window / scale - overhead, share * limit / 2))
    return Budget(
        limit=limit,
        threshold=int(threshold),
        overhead=overhead,
        ceiling=int((window - reserve / 2) / scale) - overhead,
        large=max(2 * REFERENCE_SIZE, min(settings.large_file_threshold_tokens, window // 5)),
        tail_count=settings.fresh_tail_count,
        tail_size=settings.fresh_tail_max_tokens or limit,
    )


def tail_start(newest_first: Iterable[tuple[int, int, int]], budget: Budget, room: float) -> int | None:
    """The position where the fresh tail opens, given position, role and size of each message.

    It never opens on a tool result, and always holds the last exchange. None if there is nothing to open on.
    """
    start, used = None, 0
    for count, (position, role, size) in enumerate(newest_first, 1):
        used += budget.cost(role, size)
        if start and used > min(room, budget.tail_size):
            break
        if role not in RESULTS:
            start = position
            if count >= budget.tail_count:
                break
    return start
