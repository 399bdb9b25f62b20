"""Choosing a publication: which summaries lead the context, and where the verbatim messages begin."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import tzinfo
from functools import lru_cache

from lossless_claw import tokens
from lossless_claw.context import show
from lossless_claw.context.budget import REFERENCE_SIZE, SHORT_TAIL, Budget, tail_start
from lossless_claw.context.shape import Item, Row, positions, shape, size
from lossless_claw.messages import RESULTS, Role
from lossless_claw.store.publications import Layout
from lossless_claw.store.summaries import Summary
from lossless_claw.wrapper import as_message

GOAL = 0.9  # of the threshold: no publication is larger
HEAD_AT_MOST = 0.4
TASK_AT_MOST = 0.3
WRAPPER_SIZE = 60


@dataclass
class History:
    """All that a publication is chosen from."""

    floor: int
    end: int
    kept: list[Summary]  # from before the floor, with `newSessionRetainDepth`
    roots: list[Summary]
    rows: list[Row]  # the newest messages, at least as many as can fit
    task: Row | None  # the newest user message
    focus: list[Item]
    zone: tzinfo | None
    gap: Callable[[int, int], str | None]  # a note for a range of positions, if it has messages


@lru_cache(maxsize=100)  # most summaries stay from one publication to the next, and each is tried in several layouts
def _head_item(text: str) -> Item:
    return Item(as_message(text))


def head_items(layout: Layout, focus: list[Item], task: Row | None) -> list[Item]:
    items = [_head_item(text) for text in layout.head] + focus
    if task and layout.task:
        items.append(task.reference if task.position in layout.references else task.whole)
    return items


def items_for(history: History, layout: Layout, budget: Budget) -> list[Item]:
    rows = [row for row in history.rows if row.position > layout.cut]
    large = positions(rows, lambda row: budget.is_large(row.role, row.size))
    return shape(head_items(layout, history.focus, history.task), rows, layout.references | large)


def _head(history: History, cut: int, room: float) -> tuple[list[str], bool]:
    """The newest summaries that fit, with a note for each range that none of them covers."""
    candidates = history.kept + [root for root in history.roots if root.first <= cut]
    chosen: list[Summary] = []
    for summary in reversed(candidates):
        if (room := room - summary.size - WRAPPER_SIZE) < 0:
            break
        chosen.insert(0, summary)
    texts: list[str | None] = []
    at = history.floor
    for summary in chosen:
        texts += [history.gap(at + 1, summary.first - 1), show.summary(summary, history.zone)]
        at = max(at, summary.last)
    texts.append(history.gap(at + 1, cut))
    covered = max([history.floor, *(root.last for root in history.roots)])
    return [text for text in texts if text], bool(history.gap(covered + 1, cut))


def lay_out(history: History, budget: Budget) -> Layout:
    """The fullest layout that leaves headroom under the threshold; failing that, the fullest that fits."""
    rows, threshold = history.rows, budget.threshold
    sizes = [(row.position, row.role, row.size) for row in reversed(rows)]
    nothing = history.end + 1
    tail = tail_start(sizes, budget, threshold) or nothing
    short = tail_start(sizes, budget, threshold * SHORT_TAIL) or nothing
    covered = max([history.floor, *(root.last for root in history.roots)])
    unsummarised = next((row.position for row in rows if row.position > covered and row.role not in RESULTS), nothing)
    starts = {tail, short, min(unsummarised, short)}
    if history.task and tail < history.task.position < short:
        starts.add(history.task.position)
    bulky = positions(rows, lambda row: row.role == Role.TOOL and row.position < tail and row.size > REFERENCE_SIZE)
    # The host stores its per-turn context only for models that sign their thinking over all that came before it.
    binds_thinking = any(row.is_host_context for row in rows)

    def attempt(start: int, references: set[int], head_room: float) -> Layout:
        earlier = history.gap(history.floor + 1, start - 1) or any(root.last < start for root in history.roots)
        cut = start - 1 if earlier else history.floor
        head, waiting = _head(history, cut, head_room)
        task = history.task if history.task and history.task.position <= cut else None
        if task and task.size > threshold * TASK_AT_MOST:
            references = references | {task.position}
        unsigned = history.end if binds_thinking and (head or references) else 0
        return Layout(head, cut, task.position if task else 0, references, unsigned, waiting=waiting)

    everything = positions([*rows, *filter(None, [history.task])], lambda row: row.role != Role.RECALL)
    head_room = threshold * HEAD_AT_MOST
    options = [
        *((start, bulky, head_room, threshold * GOAL) for start in sorted(starts)),
        (short, bulky, head_room / 2, threshold),
        (short, everything, head_room, threshold * GOAL),
        (nothing, bulky, head_room, threshold),
        (nothing, everything, 0, budget.limit),
    ]
    for start, references, room, most in options:
        layout = attempt(start, references, room)
        if size(items_for(history, layout, budget)) <= most:
            return layout
    note = history.gap(history.floor + 1, history.end)
    fits = note and tokens.size_of(note) <= budget.limit
    return Layout([note] if note and fits else [], history.end, is_blank=bool(note) and not fits)
