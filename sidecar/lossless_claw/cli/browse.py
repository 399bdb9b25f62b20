"""`lcm browse`. Everything is loaded when it is opened, and shown as plain text, never as markup."""

import json
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.widgets import Footer, Input, Static, Tree
from textual.widgets.tree import TreeNode

from lossless_claw import messages, times, tokens
from lossless_claw.cli import draw
from lossless_claw.cli.common import safe
from lossless_claw.config import Settings
from lossless_claw.context.budget import budget_for
from lossless_claw.context.view import View
from lossless_claw.errors import LcmError
from lossless_claw.recall import grep
from lossless_claw.recall.reader import Reader, Room
from lossless_claw.recall.requests import Grep
from lossless_claw.recall.scope import Scope
from lossless_claw.store import events, sessions, summaries
from lossless_claw.store.database import Database
from lossless_claw.store.events import Span, Stored
from lossless_claw.store.sessions import Session
from lossless_claw.store.summaries import Summary

PAGE = 200
MOST_CHARS = 100_000
PLOTTED_EVENTS = 20_000
Node = Session | Summary | Stored | Span | int  # a span stands for messages, and a number for sessions, not yet loaded


def _label(text: str) -> Text:
    return Text(safe(" ".join(text.split())))


class Browser(App[None]):
    TITLE = "lossless-claw"
    ENABLE_COMMAND_PALETTE = False
    CSS = "Tree { width: 50%; } VerticalScroll { border-left: solid $primary; padding: 0 1; } Input { display: none; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        ("slash", "search", "Search"),
        ("c", "context", "What the model sees"),
        ("p", "plot", "Context size"),
        ("escape", "leave_search", "Back"),
        ("q", "quit", "Quit"),
    ]

    def __init__(self, db: Database, settings: Settings, only: Session | None = None) -> None:
        super().__init__()
        self._db, self._settings, self._only, self._session = db, settings, only, only
        self._outline: Tree[Node] = Tree("Sessions")
        self._pane = Static(markup=False)
        self.shown = ""

    def compose(self) -> ComposeResult:
        yield Horizontal(self._outline, VerticalScroll(self._pane))
        yield Input(placeholder="Search this session: a question, words or a regex")
        yield Footer()

    def on_mount(self) -> None:
        self._outline.show_root = False
        self._add_sessions(self._outline.root, 0)
        self._outline.focus()
        self._show("Nothing is stored yet.")
        self._session = self._only or next(iter(sessions.recent(self._db, 1)), None)
        self._outline.cursor_line = 0
        self.action_plot()

    def _show(self, text: str) -> None:
        cut = f"\n[{len(text) - MOST_CHARS:,} more characters: use `lcm expand`]" if len(text) > MOST_CHARS else ""
        self.shown = safe(text[:MOST_CHARS] + cut)
        self._pane.update(Text(self.shown))
        self.query_one(VerticalScroll).scroll_home(animate=False)

    def _add_sessions(self, parent: TreeNode[Node], skip: int) -> None:
        found = [self._only] if self._only else sessions.recent(self._db, skip + PAGE + 1)[skip:]
        for session in found[:PAGE]:
            parent.add(_label(f"{session.key} ({session.messages:,} messages)"), session)
        if len(found) > PAGE:
            parent.add("More sessions", skip + PAGE)

    def _add_messages(self, parent: TreeNode[Node], within: Span) -> None:
        found = list(events.shown(self._db, within, newest_first=True, limit=PAGE + 1))[::-1]
        if len(found) > PAGE:
            parent.add("Earlier messages", Span(within.low, found.pop(0).key))
        for stored in found:
            parent.add_leaf(
                _label(f"{messages.speaker(stored.message)}: {messages.text_of(stored.message)[:100]}"), stored
            )

    def _add_under(self, parent: TreeNode[Node], below: list[Summary], within: Span) -> None:
        at = within.low
        for summary in below:
            self._add_messages(parent, Span(at, summary.span.low - 1))
            dates = times.local(summary.since, self._settings.zone)[:10]
            parent.add(_label(f"depth {summary.depth} · {dates} · {summary.messages:,} messages"), summary)
            at = summary.span.high + 1
        self._add_messages(parent, Span(at, within.high))

    def on_tree_node_expanded(self, event: Tree.NodeExpanded[Node]) -> None:
        match None if event.node.children else event.node.data:
            case Session() as session:
                self._add_under(event.node, summaries.roots(self._db, session.n), events.span(session.n))
            case Summary() as summary:
                self._add_under(event.node, summaries.sources(self._db, summary), summary.span)
            case Span() as within:
                self._add_messages(event.node, within)
            case int() as skip:
                self._add_sessions(event.node, skip)

    def on_tree_node_highlighted(self, event: Tree.NodeHighlighted[Node]) -> None:
        zone = self._settings.zone
        match event.node.data:
            case Session() as session:
                self._session = session
                self.action_plot()
            case Summary() as summary:
                self._session = sessions.get(self._db, summary.session)
                self._show(f"{summary.line(zone)}\n\n{summary.text}")
            case Stored() as stored:
                self._session = sessions.get(self._db, stored.key >> events.POSITION_BITS)
                title = f"{stored.id} {messages.speaker(stored.message)} {times.local(stored.time, zone)}"
                self._show(f"{title}\n\n{messages.text_of(stored.message)}")

    def action_plot(self) -> None:
        if session := self._session:
            sizes = events.context_sizes(self._db, events.span(session.n, max(1, session.head - PLOTTED_EVENTS)))
            title = f"{session.key}\n{session.messages:,} messages, {session.tokens:,} tokens stored"
            self._show(f"{title}\n\nTokens in the context:\n{draw.plot(sizes, max(10, self.size.width // 2 - 28), 10)}")

    def action_context(self) -> None:
        if self._session:
            session = sessions.get(self._db, self._session.n)
            budget = budget_for(self._settings, sessions.profile_of(session))
            view = View(self._db, session, self._settings, budget)
            view.catch_up(self._db, session, budget)
            shown = [json.loads(item.json) for item in view.items(session.head)]
            title = "The next turn will compact this session." if view.overgrown else f"About {view.size:,} tokens."
            self._show(
                "\n\n".join([title, *(f"── {messages.speaker(m)}\n{messages.text_of(m)[:6000]}" for m in shown)])
            )

    def action_search(self) -> None:
        self.query_one(Input).display = True
        self.query_one(Input).focus()

    def action_leave_search(self) -> None:
        self.query_one(Input).display = False
        self._outline.focus()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        scope = Scope(self._db, [sessions.get(self._db, self._session.n)] if self._session else [])
        reader = Reader(self._db, self._settings, scope, Room(3000, 12_000, tokens.rough_count))
        try:
            self._show(grep.grep(reader, Grep(pattern=event.value)))
        except LcmError as error:
            self._show(str(error))
        self.action_leave_search()
