"""When summaries are prepared, and when they replace their messages in the context."""

import asyncio
import logging
from dataclasses import replace

from lossless_claw.context import budget as budgets
from lossless_claw.context.budget import Budget
from lossless_claw.context.layout import lay_out
from lossless_claw.context.view import View, floor_of, read_history
from lossless_claw.messages import RESULTS, Json
from lossless_claw.store import events, publications, sessions
from lossless_claw.summarize import plan
from lossless_claw.turn.conversation import Conversation
from lossless_claw.turn.hooks import Compact

PREPARE_AT = 0.75  # of the threshold: whole chunks are summarised from here on
IMMINENT_AT = 0.92  # and from here on, smaller ones too
BUILD_SECONDS = 2  # the longest that a turn waits for model-free summaries, as after a large import
MODEL_SECONDS = {"manual": 120, "overflow": 45}  # the host gives `compact` 180
FORCED_TAIL = 0.25  # of the context stays verbatim when the host demands room
ROOMY = 0.55  # of the threshold: under this, a demand that is only a precaution is declined
log = logging.getLogger("lcm")


def _job(conversation: Conversation, budget: Budget, least: float, instructions: str = "") -> plan.Job:
    """Summarise up to the shortest fresh tail that this budget may need."""
    n, floor = conversation.session.n, floor_of(conversation.session, conversation.settings)
    newest = events.sizes(conversation.db, events.span(n, floor + 1), newest_first=True)
    tail = budgets.tail_start(newest, budget, budget.threshold * budgets.SHORT_TAIL) or floor
    targets = plan.targets_for(conversation.settings, conversation.budget().threshold)
    return plan.Job(n, floor, tail - 1, targets, conversation.live.profile.model, least, instructions)


def prepare(conversation: Conversation) -> None:
    """Have summaries made as the threshold nears. Far from it, only work that was left undone is taken up."""
    live = conversation.live
    if live.prepared == conversation.session.head:
        return
    budget = conversation.budget()
    view = conversation.view(budget)
    filled = 1 if view.overgrown else view.size / max(1, budget.threshold)
    if filled >= PREPARE_AT:
        conversation.summarizer.want(_job(conversation, budget, 1 / 3 if filled >= IMMINENT_AT else 1))
    elif live.prepared < 0:
        conversation.summarizer.want(replace(_job(conversation, budget, 1), until=0))
    live.prepared = conversation.session.head


def is_due(conversation: Conversation, view: View, budget: Budget, limit: int) -> bool:
    """Whether to publish before a request that has room for `limit`."""
    layout = view.layout
    made_for_less = layout.threshold and (budget.threshold > 1.5 * layout.threshold or layout.is_blank)
    if view.overgrown or view.size > budget.limit or made_for_less:
        return True
    if view.size > limit:  # squeezed by this turn: worth it only if it frees much
        return view.size > budget.threshold * PREPARE_AT
    wanted = view.size > budget.threshold or layout.waiting
    return wanted and not conversation.summarizer.is_working(conversation.session.n)


async def publish(conversation: Conversation, budget: Budget, demand: Compact | None = None) -> None:
    """Swap in the summaries that are ready. The prompt cache breaks here and nowhere else."""
    db, summarizer, n = conversation.db, conversation.summarizer, conversation.session.n
    log.info("Compaction triggered for session %s", conversation.session.key)
    deadline = asyncio.get_running_loop().time() + (20 if demand else BUILD_SECONDS)
    job = _job(conversation, budget, 0, demand.instructions) if demand else _job(conversation, budget, 1)
    for last_try in (False, True):
        summarizer.want(job)
        await summarizer.built(n, max(0, deadline - asyncio.get_running_loop().time()))
        await summarizer.refined(n, MODEL_SECONDS.get(demand.trigger, 0) if demand and not last_try else 0)
        with sessions.edit(db, n) as session:
            conversation.session = session
            layout = lay_out(read_history(db, session, conversation.settings, budget, session.head), budget)
            if last_try or not layout.waiting:
                layout.threshold = max(1, conversation.budget().threshold)
                conversation.save_profile()
                publications.publish(db, session, layout)
                return
        job = replace(job, until=max(job.until, layout.cut), least=0)


def declined(reason: str) -> Json:
    """The reason must be one that the host takes as harmless, or it fails the user's turn."""
    return {"ok": True, "compacted": False, "reason": reason}


def _tokens(conversation: Conversation, view: View) -> int:
    unloaded = events.extent(conversation.db, events.span(conversation.session.n, view.end + 1)).tokens
    return unloaded + sum(item.tokens for item in view.items(view.end))


async def compact(conversation: Conversation, request: Compact) -> Json:
    live, refused = conversation.live, request.trigger == "overflow"
    live.see(request.window, request.model)
    budget = conversation.budget()
    old = conversation.view(budget)
    mid_turn = any(row.position > conversation.session.seen and row.role in RESULTS for row in old.rows)
    trigger = request.trigger = "overflow" if mid_turn and request.trigger == "budget" else request.trigger
    enough = budget.threshold * (1 if not request.force else ROOMY if trigger == "budget" else 0)
    if old.size <= enough and not old.overgrown:
        return declined("already under target")
    if refused and old.size < budget.ceiling and not old.overgrown:
        live.overflowed()
    before, target = _tokens(conversation, old), conversation.budget()
    if trigger != "manual":
        current = target.threshold if old.overgrown else min(target.threshold, old.size)
        target = replace(target, tail_size=min(target.tail_size, int(current * FORCED_TAIL)))
    await publish(conversation, target, request)
    new = conversation.view(budget)
    after, live.compacted = _tokens(conversation, new), trigger == "overflow"
    if new.layout.cut <= old.layout.cut and after >= before:
        return declined("nothing to compact" if trigger == "manual" else "already under target")
    return {"ok": True, "compacted": True, "result": {"tokensBefore": before, "tokensAfter": after}}
