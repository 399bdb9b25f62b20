"""A session's context, kept in memory so that a turn costs only what is new in it."""

import secrets
from functools import cache

from lossless_claw.config import Settings
from lossless_claw.context import layout as layouts
from lossless_claw.context import show
from lossless_claw.context.budget import REFERENCE_SIZE, Budget
from lossless_claw.context.shape import Item, Row, shape, size
from lossless_claw.messages import RESULTS, Json, Role
from lossless_claw.store import events, publications, summaries
from lossless_claw.store.database import Database
from lossless_claw.store.publications import Layout
from lossless_claw.store.sessions import Session
from lossless_claw.wrapper import as_message


def floor_of(session: Session, settings: Settings) -> int:
    return session.base if settings.new_session_retain_depth == -1 else session.floor


def _focus(session: Session) -> list[Item]:
    return [Item(as_message(session.focus))] if session.focus else []


def retained(db: Database, session: Session, settings: Settings) -> list[summaries.Summary]:
    depth = settings.new_session_retain_depth
    if depth is None or depth < 0:
        return []
    roots = summaries.roots(db, session.n, session.base)
    return [root for root in roots if root.last <= session.floor and root.depth >= depth]


def _has_only_summaries_of_some(db: Database, session: Session, settings: Settings) -> bool:
    roots = summaries.roots(db, session.n, floor_of(session, settings))
    pruned = roots and events.erased_in(db, events.span(session.n, roots[0].first, roots[0].first + 100), events.PRUNED)
    return bool(pruned or retained(db, session, settings))


def read_history(db: Database, session: Session, settings: Settings, budget: Budget, end: int) -> layouts.History:
    floor = floor_of(session, settings)
    roots = summaries.roots(db, session.n, floor)
    covered, first, used = roots[-1].last if roots else floor, end + 1, 0
    within = events.span(session.n, floor + 1, end)
    for count, (position, role, weight) in enumerate(events.sizes(db, within, newest_first=True), 1):
        first, used = position, used + budget.cost(role, weight)
        if role not in RESULTS and (used > budget.limit or (position <= covered and count >= budget.tail_count)):
            break
    task = events.last_with_role(db, within, Role.USER)

    @cache
    def gap(start: int, stop: int) -> str | None:
        ends = events.ends(db, events.span(session.n, start, stop)) if start <= stop else None
        return show.gap(session.n, *ends, settings.zone) if ends else None

    rows = [Row(stored) for stored in events.shown(db, events.span(session.n, first, end))]
    kept = retained(db, session, settings)
    return layouts.History(
        floor, end, kept, roots, rows, Row(task) if task else None, _focus(session), settings.zone, gap
    )


class View:
    """The last publication and the messages since. It is rebuilt when the session's revision changes."""

    def __init__(self, db: Database, session: Session, settings: Settings, budget: Budget) -> None:
        self.revision, self.large = session.revision, budget.large
        published = publications.layout_of(db, session.n)
        self.layout = published or Layout(cut=floor_of(session, settings))
        task = events.load(db, [events.key_of(session.n, self.layout.task)]).values()
        self.head = layouts.head_items(self.layout, _focus(session), next(map(Row, task), None))
        self.rows: list[Row] = []
        self.term_counts: dict[str, float] = {}  # of common terms before the cut, for recall notes
        self.references = set(self.layout.references)
        self.size = size(self.head)
        self.end = self.layout.cut
        # Set when only a publication can give a context; no more rows are loaded until then.
        self.overgrown = not published and _has_only_summaries_of_some(db, session, settings)

    def catch_up(self, db: Database, session: Session, budget: Budget) -> None:
        if self.overgrown or self.end >= session.head:
            return
        new, grown = events.span(session.n, self.end + 1), self.size
        for position, role, weight in events.sizes(db, new, newest_first=True):
            if budget.is_large(role, weight):
                self.references.add(position)
            grown += min(weight, REFERENCE_SIZE) if position in self.references else weight
            if grown > 2 * budget.limit + 1000:
                self.overgrown = True
                return
        notes = {key: Item(as_message(text)) for key, text in publications.notes(db, new).items()}
        self.rows += [
            Row(stored, notes.get(stored.key), with_thinking=stored.position > self.layout.unsigned)
            for stored in events.shown(db, new)
        ]
        self.size, self.end = grown + size(notes.values()), session.head

    def items(self, end: int, whole: frozenset[int] = frozenset()) -> list[Item]:
        rows = self.rows if end >= self.end else [row for row in self.rows if row.position <= end]
        return shape(self.head, rows, self.references - whole if whole else self.references)

    def just_given(self) -> frozenset[int]:
        """The large messages of the newest turn. They stay whole for one more turn, if there is room."""
        large = []
        for row in reversed(self.rows):
            if row.size > self.large and row.position not in self.layout.references:
                large.append(row.position)
            if row.role == Role.USER:
                break
        return frozenset(large)

    def density(self) -> float:
        """Our size of recent tool output over the host's count of it, which is a quarter of its characters."""
        results = [row for row in self.rows[-40:] if row.role == Role.TOOL]
        return max(1.3, 4 * sum(row.size for row in results) / (1 + sum(len(row.whole.json) for row in results)) * 1.1)


class Mirror:
    """What the bridge holds of a session's context, so that only the change crosses the pipe."""

    def __init__(self) -> None:
        self.items: list[Item] = []
        self.version = ""

    def update(self, items: list[Item], held: str) -> Json:
        keep = 0
        if held == self.version:
            for old, new in zip(self.items, items, strict=False):
                if old is not new and old.json != new.json:
                    break
                keep += 1
        self.items, self.version = items, secrets.token_hex(6)
        return {"version": self.version, "keep": keep, "add": [item.json for item in items[keep:]]}
