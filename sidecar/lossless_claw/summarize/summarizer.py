"""The background work behind the DAG, in two passes.

`_build` gives every due range a model-free summary at once. `_refine` then has a model rewrite each, sources first.
An outage, a spending cap and a fresh summary are therefore the same case: a stand-in that is still due.
"""

import asyncio
import itertools
import logging
from collections import Counter
from functools import partial

from lossless_claw import tokens
from lossless_claw.errors import LcmError
from lossless_claw.models.client import Models
from lossless_claw.models.failures import Failure, ModelError
from lossless_claw.store import ledger, sessions, summaries
from lossless_claw.store.background import Background
from lossless_claw.store.database import Database
from lossless_claw.store.summaries import Summary
from lossless_claw.summarize import plan, standin, writer
from lossless_claw.summarize.plan import Job

PARALLEL = 4
RECENT = 24  # a summary with more than this many after it is backlog, which gets only half of the daily cap
MOST_REJECTIONS = 3
log = logging.getLogger("lcm")


class Summarizer:
    def __init__(self, db: Database, models: Models, background: Background) -> None:
        self._db, self._models, self._background = db, models, background
        self._jobs: dict[int, Job] = {}  # for sessions in use that may have work due, the latest last
        self._writing: dict[tuple[int, ...], int] = {}  # a summary's likeness, to its session
        self._parts: dict[str, dict[str, str]] = {}  # by summary: what is paid for of one that is written in parts
        self._rejections: Counter[str] = Counter()
        self._successes_at_rejection: dict[str, int] = {}
        self._successes = 0
        self._numbers = itertools.count()
        self._held: set[int] = set()  # sessions whose model is paused
        self._timer: asyncio.TimerHandle | None = None

    def want(self, job: Job) -> None:
        """Start whatever is due, and return at once."""
        earlier = self._jobs.pop(job.session, None)
        building = self._background.running(f"build {job.session}")
        self._jobs[job.session] = earlier if earlier and building and earlier.least == 0 < job.least else job
        if not building and job.until > job.floor and plan.next_step(self._db, job):
            self._background.start(f"build {job.session}", partial(self._build, job.session))
        elif not earlier or earlier.model != job.model:
            self._held.discard(job.session)
            self._pump()

    def is_working(self, session: int) -> bool:
        return self._background.running(f"build {session}") or session in self._writing.values()

    async def built(self, session: int, seconds: float) -> None:
        await self._background.wait(f"build {session}", seconds)

    async def refined(self, session: int, seconds: float) -> None:
        """Wait until the model has nothing more to write for a session, or cannot."""
        deadline = asyncio.get_running_loop().time() + seconds
        while self.is_working(session) or (self._writing and session in self._jobs and session not in self._held):
            if asyncio.get_running_loop().time() > deadline:
                return
            await asyncio.sleep(0.01)

    async def _build(self, n: int) -> None:
        db, settings = self._db, self._models.settings
        with db.write():  # there are some if `newSessionRetainDepth` was -1 and no longer is
            summaries.delete_across(db, n, self._jobs[n].floor)
        while step := plan.next_step(db, job := self._jobs[n]):
            session = sessions.get(db, n)
            draft = Summary(summaries.name(session.id, *step), n, *step, instructions=job.instructions)
            await db.read(standin.write, draft, job.targets, settings)
            with db.write():
                current = sessions.get(db, n)
                if (current.floor, current.anchor) != (session.floor, session.anchor):
                    break
                if current.revision == session.revision and summaries.fits_in(db, draft):
                    summaries.save(db, draft)
                elif current.revision == session.revision and plan.next_step(db, job) == step:
                    raise LcmError(f"The summaries of {session.key} do not fit together. Run `lcm verify`.")
        self._models.probe_again()  # new material is a good moment to see whether the model is back
        self._held.discard(n)
        self._pump()

    def _pump(self) -> None:
        """Start model calls up to the bound: the latest session first, and in it the newest summary."""
        for n, job in reversed(list(self._jobs.items())):
            if n in self._held or self._background.running(f"build {n}", by_another=True):
                continue
            ready = summaries.ready_for_model(self._db, n, job.floor, 4 * PARALLEL)
            if not ready and n not in self._writing.values():
                del self._jobs[n]
            for summary in sorted(ready, key=lambda summary: self._rejections[summary.id]):
                if len(self._writing) >= (1 if self._models.is_strained() else PARALLEL):
                    return
                if summary.likeness not in self._writing:
                    self._writing[summary.likeness] = n
                    self._background.start(f"write {next(self._numbers)}", partial(self._refine, summary, job))

    def _hold(self, n: int, seconds: float) -> None:
        self._held.add(n)
        loop = asyncio.get_running_loop()
        if self._timer is None or loop.time() + seconds < self._timer.when():
            if self._timer:
                self._timer.cancel()
            self._timer = loop.call_later(seconds, self._background.start, "resume", self._resume)

    async def _resume(self) -> None:
        self._timer = None
        self._held.clear()
        self._pump()

    async def _refine(self, summary: Summary, job: Job) -> None:
        db, owner, wait = self._db, self._background.owner, 5.0
        try:
            if ledger.acquire(db, lease := str(summary.likeness), owner):  # else another process is paying for it
                try:
                    wait = await self._rewrite(summary, job) if summaries.get(db, summary.id) == summary else 0
                finally:
                    await self._background.persist(partial(ledger.release, db, owner, lease))
        finally:
            del self._writing[summary.likeness]
            if wait:
                self._hold(job.session, wait)
        self._pump()

    async def _rewrite(self, summary: Summary, job: Job) -> float:
        """Try each model in turn. Return 0 when done, or else the seconds until it is worth trying again."""
        db, models = self._db, self._models
        if summary.model == summaries.STAND_IN and (twin := summaries.written_twin(db, summary)):
            self._save(summary, twin.text, twin.model)
            return 0
        if wait := models.capped(0.5 if summaries.newer_than(db, summary) > RECENT else 1):
            return wait
        routes = await models.routes("summary", job.model)
        for route in routes:
            if models.pause(route):
                continue
            log.info("Summarizing chunk of %d messages (%d tokens)…", summary.messages, summary.tokens)
            try:
                text = await writer.write(db, models, route, summary, job, self._parts.setdefault(summary.id, {}))
            except ModelError as error:
                if error.kind is Failure.REJECTED and self._give_up(summary.id):
                    summaries.mark_due(db, summary.id, due=False)
                continue
            self._successes += 1
            del self._parts[summary.id]
            await self._background.persist(partial(self._save, summary, text, route.name))
            return 0
        return max(0.05, min(map(models.pause, routes), default=300))

    def _give_up(self, summary_id: str) -> bool:
        """Whether a model that writes other summaries keeps failing on this one."""
        self._rejections[summary_id] += 1
        others_since = self._successes - self._successes_at_rejection.setdefault(summary_id, self._successes)
        return self._rejections[summary_id] >= MOST_REJECTIONS and others_since > 0

    def _save(self, old: Summary, text: str, model: str) -> None:
        with self._db.write():
            now = summaries.get(self._db, old.id)
            if now and (now.text, now.tokens) == (old.text, old.tokens):  # else what lay under it was erased meanwhile
                now.text, now.size, now.model, now.due = text, tokens.size_of(text), model, 0
                summaries.save(self._db, now)
                if now.parent:
                    summaries.mark_due(self._db, now.parent)
