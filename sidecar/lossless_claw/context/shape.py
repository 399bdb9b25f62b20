"""From stored messages to a list that a provider accepts: every tool call beside its result."""

import json
from collections.abc import Callable, Container, Iterable
from functools import cached_property

from lossless_claw import messages, tokens
from lossless_claw.context import show
from lossless_claw.messages import RESULTS, Json, Role, to_json
from lossless_claw.store.events import Stored


class Item:
    """One message of a context. The same object stands for it on every turn, so a change is found by identity."""

    __slots__ = ("json", "size", "tokens")

    def __init__(self, message: Json, weight: tuple[int, int] | None = None) -> None:
        self.json = to_json(message)
        self.tokens, self.size = weight or tokens.weigh(message)


class Row:
    """A stored message, with each form in which it can be shown."""

    def __init__(self, stored: Stored, note: Item | None = None, *, with_thinking: bool = True) -> None:
        message = show.replayed(stored.message, with_thinking=with_thinking)
        self.whole = Item(message, (stored.tokens, stored.size) if message == stored.message else None)
        self.key, self.position, self.role, self.size = stored.key, stored.position, stored.role, self.whole.size
        self.is_host_context = messages.is_host_context(message)
        self.note = note  # shown before it
        calls = messages.tool_calls(message) if self.role == Role.ASSISTANT else []
        self.calls = {str(call.get("id")): str(call.get("name")) for call in calls}
        self.answers = str(message.get("toolCallId")) if self.role in RESULTS else None

    @property
    def message(self) -> Json:
        return dict(json.loads(self.whole.json))

    @cached_property
    def reference(self) -> Item:
        made = Item(show.reference(self.key, self.message))
        return made if made.size < self.size else self.whole

    @cached_property
    def missing(self) -> dict[str, Item]:
        return {call: Item(show.missing_result(call, name)) for call, name in self.calls.items()}

    @cached_property
    def stray(self) -> Item:
        return Item(show.stray_result(self.key, self.message))

    @cached_property
    def stray_reference(self) -> Item:
        return Item(show.reference(self.key, self.message | {"role": "user"}))

    @cached_property
    def opening(self) -> Item:
        return Item(show.opening())


def shape(head: list[Item], rows: Iterable[Row], by_reference: Container[int]) -> list[Item]:
    """The head, then the rows. A result follows its call, and a call without one gets a stand-in."""
    items = list(head)
    waiting: dict[str, Row] = {}  # calls without a result so far, by id
    ends: dict[Row, int] = {}  # where each calling message's next result goes
    for row in rows:
        item = row.reference if row.position in by_reference else row.whole
        if row.answers is None:
            if row.note:
                items.append(row.note)
            if row.calls:
                for call in row.calls:
                    if call in waiting:  # some providers number their calls from 1 in every reply
                        _insert(items, ends, waiting[call], waiting[call].missing[call])
                    waiting[call] = row
                if not items:
                    items.append(row.opening)
                ends[row] = len(items) + 1
            items.append(item)
        elif caller := waiting.pop(row.answers, None):
            _insert(items, ends, caller, item)
        else:
            items.append(row.stray if item is row.whole else row.stray_reference)
    for call, caller in waiting.items():
        _insert(items, ends, caller, caller.missing[call])
    return items


def _insert(items: list[Item], ends: dict[Row, int], caller: Row, result: Item) -> None:
    at = ends[caller]
    if at < len(items):
        ends.update({row: end + 1 for row, end in ends.items() if end > at})
    items.insert(at, result)
    ends[caller] = at + 1


def size(items: Iterable[Item]) -> int:
    return sum([item.size for item in items])


def positions(rows: Iterable[Row], test: Callable[[Row], bool]) -> set[int]:
    return {row.position for row in rows if test(row)}
