"""Having the current model write chosen summaries again."""

from collections.abc import Sequence

from lossless_claw.context import budget as budgets
from lossless_claw.errors import LcmError, NotFoundError
from lossless_claw.messages import Json
from lossless_claw.models import routes
from lossless_claw.services import Services
from lossless_claw.store import events, publications, sessions, summaries
from lossless_claw.store.database import Database
from lossless_claw.store.summaries import STAND_IN, Summary
from lossless_claw.summarize import plan, writer


def choose(db: Database, ids: Sequence[str], session: str | None, stand_ins_only: bool) -> list[Summary]:
    """The summaries asked for and those condensed from them, but for leaves whose messages were pruned."""
    chosen = []
    for name in ids:
        if not (summary := summaries.get(db, name)):
            raise NotFoundError(f"There is no summary {name!r}. `lcm tree` lists them.")
        chosen.append(summary)
    for found in sessions.named(db, session) if session else () if ids else sessions.select(db):
        chosen += summaries.of_session(db, found.n)
    chosen = [s for s in chosen if s.model == STAND_IN or not (stand_ins_only or s.model == "verbatim")]
    chosen = [s for s in chosen if s.depth or not events.erased_in(db, s.span, events.PRUNED)]
    above = (over for summary in chosen for over in summaries.upwards(db, summary))
    return list({summary.id: summary for summary in above}.values())


async def _job(services: Services, n: int) -> plan.Job:
    profile = sessions.profile_of(sessions.get(services.db, n))
    targets = plan.targets_for(services.settings, budgets.budget_for(services.settings, profile).threshold)
    return plan.Job(n, 0, 0, targets, profile.model or routes.default_model(await services.models.host.config()), 1)


async def estimate(services: Services, chosen: list[Summary]) -> Json:
    """An upper bound for the input: tool output is thinned before it is sent."""
    db, total = services.db, {"summaries": len(chosen), "input": 0, "output": 0, "cost": 0.0}
    names, priced = set(), True
    for n in {summary.session for summary in chosen}:
        job = await _job(services, n)
        if not (found := await services.models.routes("summary", job.model)):
            raise LcmError("No summary model can be called. Set LCM_SUMMARY_MODEL, or run `lcm doctor`.")
        mine = [summary for summary in chosen if summary.session == n]
        read = [sum(part.size for part in summaries.sources(db, s)) if s.depth else s.tokens for s in mine]
        sent, written = sum(read) + len(mine) * writer.PROMPT_SIZE, sum(map(job.targets.of, mine))
        prices = await services.models.prices(found[0])
        names.add(found[0].name)
        priced &= bool(prices)
        total["input"] += sent
        total["output"] += written
        total["cost"] += (sent * prices.get("input", 0) + written * prices.get("output", 0)) / 1e6
    return total | {"models": sorted(names), "cost": round(total["cost"], 4) if priced else None}


async def apply(services: Services, chosen: list[Summary]) -> int:
    """Return how many were written. The rest stay due, for the gateway to write when their session is next used."""
    db = services.db
    with db.write():
        for summary in chosen:
            summaries.mark_due(db, summary.id)
    numbers = {summary.session for summary in chosen}
    for n in numbers:
        services.summarizer.want(await _job(services, n))
    await services.background.idle()
    for n in numbers:
        with sessions.edit(db, n) as session:
            if layout := publications.layout_of(db, n):
                layout.waiting = True  # so that the next turn shows the new text
                publications.publish(db, session, layout)
    return sum(not (now := summaries.get(db, summary.id)) or not now.due for summary in chosen)
