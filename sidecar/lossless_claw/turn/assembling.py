"""The context for one request: the published one if it fits, and a note of what the prompt brings to mind."""

import logging
import re
from dataclasses import replace

from lossless_claw import messages
from lossless_claw.context import layout as layouts
from lossless_claw.context import show
from lossless_claw.context.budget import Budget
from lossless_claw.context.shape import Item, size
from lossless_claw.context.view import View, read_history
from lossless_claw.messages import RESULTS, Json, Role
from lossless_claw.recall import notes
from lossless_claw.store import events
from lossless_claw.store.sessions import Session
from lossless_claw.turn import compacting
from lossless_claw.turn.conversation import Conversation
from lossless_claw.turn.hooks import Ask
from lossless_claw.turn.live import Note
from lossless_claw.wrapper import as_message

log = logging.getLogger("lcm")


async def assemble(conversation: Conversation, ask: Ask) -> Json:
    """A turn's first call settles its budget, its end and its note. A later one only makes room for the turn."""
    live, first = conversation.live, ask.pending is None
    if first:
        live.begin_turn(ask)
    budget = conversation.budget()
    view = conversation.view(budget)
    limit = min(budget.limit - live.prompt_size, ask.budget)
    if ask.pending:
        limit = min(limit, budget.ceiling - int(ask.pending * view.density()))
    compacting.prepare(conversation)
    if compacting.is_due(conversation, view, budget, limit):
        await compacting.publish(conversation, budget)
        view = conversation.view(budget)
    session = conversation.session
    if first:
        live.end, live.compacted = _visible_end(session, view, ask.prompt, ask.retry or live.compacted), False
    end = session.seen if live.end is None else live.end
    items = _fit(conversation, view, budget, end, limit)
    used = size(items)
    if first:
        live.note = _recall(conversation, view, ask.prompt, limit - used) if end <= session.seen else None
    if live.note and live.note.revision == session.revision and used + live.note.item.size <= limit:
        items.append(live.note.item)
        used += live.note.item.size
    if first:
        live.profile.size = used
        live.expected = used + budget.overhead + live.prompt_size if ask.reserve else 0
    count = sum([item.tokens for item in items])
    log.debug("Context assembled (%d tokens)", count)
    return live.mirror.update(items, ask.held) | {
        "tokens": int(count * live.profile.scale),
        "slack": int((budget.ceiling - used) / view.density()) if items else 2**31,
        "epoch": str(session.revision),
        "addition": show.SYSTEM_PROMPT_ADDITION,
    }


def _visible_end(session: Session, view: View, prompt: str, retry: bool) -> int:
    """Where history ends. The running turn is part of it only when the host will not append that turn itself."""
    if session.seen >= session.head:
        return session.head
    ahead = [row for row in view.rows if row.position > session.seen]
    if any(row.role in (Role.ASSISTANT, *RESULTS) for row in ahead):
        return session.head
    repeated = all(messages.prose(row.message).strip() in prompt for row in ahead if row.role == Role.USER)
    return session.head if retry and not repeated else session.seen


def _fit(conversation: Conversation, view: View, budget: Budget, end: int, limit: int) -> list[Item]:
    """The published context or, for this one request, a smaller one: a long prompt or turn needs the room."""
    whole = view.just_given()
    for choice in (whole, frozenset()) if whole else (whole,):
        if size(items := view.items(end, choice)) <= limit:
            return items
    squeezed = replace(budget, limit=max(0, limit), threshold=max(0, min(limit, budget.threshold)))
    history = read_history(conversation.db, conversation.session, conversation.settings, squeezed, end)
    return layouts.items_for(history, layouts.lay_out(history, squeezed), squeezed)


def _recall(conversation: Conversation, view: View, prompt: str, room: int) -> Note | None:
    session, settings = conversation.session, conversation.settings
    asked = prompt.strip() and not messages.is_wake(as_message(prompt))
    if not settings.auto_recall or view.layout.cut <= session.floor or not asked:
        return None
    earlier = " ".join(row.note.json for row in view.rows if row.note and row.position <= session.seen)
    shown = set(re.findall(r"\[(msg_\w+)", earlier))
    gone = events.span(session.n, session.floor + 1, view.layout.cut)
    text = notes.note_for(conversation.db, settings, prompt, gone, view.term_counts, shown, int(room / 1.6))
    return Note(text, Item(as_message(text)), prompt.strip(), session.revision) if text else None
