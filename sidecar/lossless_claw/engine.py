"""The lifecycle, in the host's words.

`ingest` stores what the transcript has gained. `assemble` returns the last publication and the messages since. As
that nears the threshold, `_prepare` has summaries made in the background; when it crosses, `_publish` swaps them in.
"""

import asyncio
import logging
import re
from dataclasses import replace
from pathlib import Path

import msgspec

from lossless_claw import messages, transcript
from lossless_claw.config import Settings
from lossless_claw.context import budget as budgets
from lossless_claw.context import layout as layouts
from lossless_claw.context import show
from lossless_claw.context import view as views
from lossless_claw.context.budget import Budget
from lossless_claw.context.live import Live, Note
from lossless_claw.context.shape import Item, size
from lossless_claw.context.view import View
from lossless_claw.hooks import Ask, Compact, Page, Ref
from lossless_claw.messages import RESULTS, Json, Role
from lossless_claw.recall import notes
from lossless_claw.recall.scope import Caller
from lossless_claw.services import Services
from lossless_claw.store import events, files, intake, lineage, media, publications, sessions
from lossless_claw.store.events import Stored
from lossless_claw.store.sessions import Session
from lossless_claw.summarize import plan
from lossless_claw.switch import merge
from lossless_claw.wrapper import as_message

LIVE_SESSIONS = 32
BUILD_SECONDS = 2  # the longest that a turn waits for model-free summaries, as after a large import
MODEL_SECONDS = {"manual": 120, "overflow": 45}  # the host gives `compact` 180
FORCED_TAIL = 0.25  # of the context stays verbatim when the host demands room
ROOMY = 0.55  # of the threshold: under this, a demand that is only a precaution is declined
log = logging.getLogger("lcm")


class Engine:
    def __init__(self, services: Services) -> None:
        self.services = services
        self.db, self.settings, self.summarizer = services.db, services.settings, services.summarizer
        self._lives: dict[int, Live] = {}

    async def bootstrap(self, ref: Ref) -> Json:
        """Whether this session is stored, and where to read its transcript from."""
        if not self._stores(ref):
            return {"stored": False}
        await self.services.switched()
        session = sessions.by_id(self.db, ref.session_id)
        return {"stored": True, "cursor": session.cursor if session else ""}

    async def ingest(self, page: Page) -> Json:
        """Store a page of the transcript and its cursor, in one transaction."""
        if not self._stores(page):
            return {"stored": False}
        await self.services.switched()
        known = sessions.by_id(self.db, page.session_id)
        saved = known.cursor if known else ""
        if page.file:
            entries, bad, page.cursor, page.more = files.read_growing(Path(page.file), saved, 256)
        elif page.saved != saved:  # another process has read on, or a backup was restored
            return {"stored": True, "cursor": saved, "stale": True}
        else:
            entries = list(transcript.read_lines(page.lines))
            bad = [
                f"A message in {page.session_key} was refused: {entry.refused}." for entry in entries if entry.refused
            ]
        with self.db.write(), sessions.edit(self.db, self._open(page, known, entries).n) as session:
            live = self._live(session)
            live.see(page.window, page.model)
            new = intake.append(self.db, session, entries)
            self._record_turn(session, live, new)
            if self._is_settled(session, page):
                last = entries and entries[-1].event["type"] != "session" and entries[-1].id
                session.cursor = page.cursor
                session.seen = (last and intake.position_of(self.db, session, last)) or session.seen
            if page.file and (last_said := events.ends(self.db, events.span(session.n))):
                # A file has no fence, so a prompt at its end may be the one that the host is about to send again.
                is_prompt = events.last_with_role(self.db, events.span(session.n, last_said[1][0]), Role.USER)
                session.seen = last_said[1][0] - 1 if is_prompt else session.head
            if session.adopting and not page.more:
                self._adopt(session)
        for cause in bad:
            self.services.problems.note("transcript", cause)
        self.services.stored(session, more=page.more)
        if page.terminal and not page.more:
            self._prepare(session, live)
        return {"stored": True, "cursor": session.cursor, "new": len(new), "more": page.more}

    async def assemble(self, ask: Ask) -> Json:
        """The context for a request, as a change to the one that the bridge holds. It never waits for a model."""
        session = sessions.by_id(self.db, ask.session_id) if self._stores(ask) else None
        if session is None or session.source == "peer" or ask.saved not in (None, session.cursor):
            return {"stale": True}
        live, first = self._live(session), ask.pending is None
        if first:
            live.see(0, ask.model)
            live.offer(ask.budget, ask.window, ask.reserve, ask.prompt, ask.tools != [])
            live.profile.can_recall = ask.tools is None or "lcm_grep" in ask.tools
        budget = self._budget(session, live)
        view = self._view(session, live, budget)
        limit = min(budget.limit - live.prompt_size, ask.budget)
        if ask.pending:
            limit = min(limit, budget.ceiling - int(ask.pending * view.density()))
        self._prepare(session, live)
        if self._must_publish(session, view, budget, limit):
            session = await self._publish(session, live, budget)
            view = self._view(session, live, budget)
        if first:
            live.end = self._visible_end(session, view, ask, ask.retry or live.compacted)
        end = session.seen if live.end is None else live.end
        items = self._fit(session, view, budget, end, limit)
        if first:
            live.compacted = False
            live.note = self._recall(session, view, ask.prompt, limit - size(items)) if end <= session.seen else None
        if live.note and live.note.revision == session.revision and size(items) + live.note.item.size <= limit:
            items.append(live.note.item)
        used, count = size(items), sum([item.tokens for item in items])
        if first:
            live.profile.size = used
            live.expected = used + budget.overhead + live.prompt_size if ask.reserve else 0
        log.debug("Context assembled (%d tokens)", count)
        return live.mirror.update(items, ask.held) | {
            "tokens": int(count * live.profile.scale),
            "slack": int((budget.ceiling - used) / view.density()) if items else 2**31,
            "epoch": str(session.revision),
            "addition": show.SYSTEM_PROMPT_ADDITION,
        }

    async def compact(self, request: Compact) -> Json:
        """`/compact`, or the host's demand for room. The reasons given are ones that the host takes as harmless."""
        session = sessions.by_id(self.db, request.session_id)
        if session is None:
            return {"ok": True, "compacted": False, "reason": "nothing to compact"}
        live = self._live(session)
        live.see(request.window, request.model)
        budget = self._budget(session, live)
        old = self._view(session, live, budget)
        mid_turn = any(row.position > session.seen and row.role in RESULTS for row in old.rows)
        trigger = "overflow" if mid_turn and request.trigger == "budget" else request.trigger
        enough = budget.threshold * (1 if not request.force else ROOMY if trigger == "budget" else 0)
        if old.size <= enough and not old.overgrown:
            return {"ok": True, "compacted": False, "reason": "already under target"}
        if request.trigger == "overflow" and old.size < budget.ceiling and not old.overgrown:
            live.overflowed()
        before, target = self._tokens(session, old), self._budget(session, live)
        if trigger != "manual":
            current = target.threshold if old.overgrown else min(target.threshold, old.size)
            target = replace(target, tail_size=min(target.tail_size, int(current * FORCED_TAIL)))
        session = await self._publish(
            session, live, target, MODEL_SECONDS.get(trigger, 0), request.instructions, forced=True
        )
        new = self._view(session, live, budget)
        after, live.compacted = self._tokens(session, new), trigger == "overflow"
        if new.layout.cut <= old.layout.cut and after >= before:
            reason = "nothing to compact" if trigger == "manual" else "already under target"
            return {"ok": True, "compacted": False, "reason": reason}
        return {"ok": True, "compacted": True, "result": {"tokensBefore": before, "tokensAfter": after}}

    async def maintain(self, ref: Ref, seconds: float) -> None:
        """Start what is due. A one-shot run, whose process is about to end, waits for it."""
        if session := sessions.by_id(self.db, ref.session_id):
            self._prepare(session, self._live(session))
            await self.summarizer.refined(session.n, seconds)

    async def prepare_subagent_spawn(self, parent_key: str, child_key: str) -> None:
        if (parents := sessions.by_key(self.db, parent_key)) and self.settings.stores(child_key):
            sessions.link_child(self.db, parents[-1].n, child_key)

    async def rollback_subagent_spawn(self, child_key: str) -> None:
        sessions.unlink_child(self.db, child_key)

    async def on_subagent_ended(self, child_key: str) -> list[str]:
        """The child's session ids, so that the bridge can read what is left of its transcript."""
        found = sessions.by_key(self.db, child_key)
        sessions.set_state(self.db, [session for session in found if session.state == "open"], "ended")
        return [session.id for session in found]

    async def on_session_deleted(self, ref: Ref) -> None:
        """The messages are kept, but no agent recalls them. A finished sub-agent's work stays with its parent."""
        if (gone := sessions.by_id(self.db, ref.session_id)) and not sessions.parent_of(self.db, gone.key):
            sessions.set_state(self.db, [s for s in sessions.by_key(self.db, gone.key) if s.n <= gone.n], "deleted")

    async def tool(self, name: str, arguments: Json, caller: Caller) -> list[Json]:
        return await self.services.tools.call(name, arguments, caller)

    def _stores(self, ref: Ref) -> bool:
        return all(self.settings.stores(key or ref.session_id) for key in {ref.session_key, ref.key})

    def _open(self, ref: Ref, known: Session | None, entries: list[transcript.Entry]) -> Session:
        key = known.key if known and ref.key in ("", sessions.GLOBAL) else ref.key or ref.session_id
        if known is None:
            return sessions.create(self.db, ref.session_id, key, "host")
        if known.source == "peer":
            return merge.begin(self.db, known, key, entries)
        if (known.source, known.key) != ("host", key):  # it was imported from a file
            with sessions.edit(self.db, known.n) as known:
                known.source, known.key = "host", key
        return known

    def _adopt(self, session: Session) -> None:
        if session.origin:
            lineage.inherit(self.db, session)
        merge.finish(self.db, session)
        session.adopting = 0

    def _live(self, session: Session) -> Live:
        known = self._lives.pop(session.n, None)
        live = self._lives[session.n] = known or Live(sessions.profile_of(session))
        if len(self._lives) > LIVE_SESSIONS:
            del self._lives[next(iter(self._lives))]
        return live

    def _settings(self, session: Session, live: Live) -> Settings:
        return self.settings.overridden(session.key, live.profile.model, live.profile.window)

    def _budget(self, session: Session, live: Live) -> Budget:
        return budgets.budget_for(self._settings(session, live), live.profile)

    def _view(self, session: Session, live: Live, budget: Budget) -> View:
        if live.view is None or (live.view.revision, live.view.large) != (session.revision, budget.large):
            live.view = View(self.db, session, self.settings, budget)
        live.view.catch_up(self.db, session, budget)
        return live.view

    def _tokens(self, session: Session, view: View) -> int:
        unloaded = events.extent(self.db, events.span(session.n, view.end + 1)).tokens
        return unloaded + sum(item.tokens for item in view.items(view.end))

    def _record_turn(self, session: Session, live: Live, new: list[Stored]) -> None:
        prompts = [stored for stored in new if stored.role == Role.USER]
        for stored in prompts:
            media.keep(self.db, stored, self.services.state)
        if prompts and live.profile.size:
            events.record_context(self.db, prompts[0].key, live.profile.size)
        if prompts and live.note:
            if live.note.belongs_to(prompts[0], session):
                publications.add_note(self.db, prompts[0].key, live.note.text)
            live.note = None
        live.calibrate(new)
        session.reach = None if prompts else session.reach  # a branch that was rewound away is in use again
        session.profile = msgspec.json.encode(live.profile).decode()

    def _is_settled(self, session: Session, page: Page) -> bool:
        """Whether the cursor may be saved. Past a running turn's prompt, the host would refuse to read from it."""
        if page.fenced or page.file or not page.terminal:
            return page.fenced or bool(page.file)
        end = intake.position_of(self.db, session, page.terminal)
        if end is None:
            return page.more
        return end == session.head or not events.last_with_role(self.db, events.span(session.n, end + 1), Role.USER)

    def _visible_end(self, session: Session, view: View, ask: Ask, retry: bool) -> int:
        """Where history ends. The running turn is part of it only when the host will not append that turn itself."""
        if session.seen >= session.head:
            return session.head
        ahead = [row for row in view.rows if row.position > session.seen]
        if any(row.role in (Role.ASSISTANT, *RESULTS) for row in ahead):
            return session.head
        repeated = all(messages.prose(row.message).strip() in ask.prompt for row in ahead if row.role == Role.USER)
        return session.head if retry and not repeated else session.seen

    def _fit(self, session: Session, view: View, budget: Budget, end: int, limit: int) -> list[Item]:
        """The published context or, for this one request, a smaller one: a long prompt or turn needs the room."""
        whole = view.just_given()
        for choice in (whole, frozenset()) if whole else (whole,):
            if size(items := view.items(end, choice)) <= limit:
                return items
        squeezed = replace(budget, limit=max(0, limit), threshold=max(0, min(limit, budget.threshold)))
        history = views.read_history(self.db, session, self.settings, squeezed, end)
        return layouts.items_for(history, layouts.lay_out(history, squeezed), squeezed)

    def _recall(self, session: Session, view: View, prompt: str, room: int) -> Note | None:
        asked = prompt.strip() and not messages.is_wake(as_message(prompt))
        if not self.settings.auto_recall or view.layout.cut <= session.floor or not asked:
            return None
        earlier = " ".join(row.note.json for row in view.rows if row.note and row.position <= session.seen)
        shown = set(re.findall(r"\[(msg_\w+)", earlier))
        gone = events.span(session.n, session.floor + 1, view.layout.cut)
        text = notes.note_for(self.db, self.settings, prompt, gone, view.term_counts, shown, int(room / 1.6))
        return Note(text, Item(as_message(text)), prompt.strip(), session.revision) if text else None

    def _job(self, session: Session, live: Live, budget: Budget, least: float, instructions: str = "") -> plan.Job:
        floor = views.floor_of(session, self.settings)
        newest = events.sizes(self.db, events.span(session.n, floor + 1), newest_first=True)
        tail = budgets.tail_start(newest, budget, budget.threshold * budgets.SHORT_TAIL) or floor
        targets = plan.targets_for(self._settings(session, live), self._budget(session, live).threshold)
        return plan.Job(session.n, floor, tail - 1, targets, live.profile.model, least, instructions)

    def _prepare(self, session: Session, live: Live) -> None:
        """Have summaries made as the threshold nears. Far from it, only work that was left undone is taken up."""
        if live.prepared == session.head:
            return
        budget = self._budget(session, live)
        view = self._view(session, live, budget)
        filled = 1 if view.overgrown else view.size / max(1, budget.threshold)
        if filled >= budgets.PREPARE_AT:
            self.summarizer.want(self._job(session, live, budget, 1 / 3 if filled >= budgets.IMMINENT_AT else 1))
        elif live.prepared < 0:
            self.summarizer.want(replace(self._job(session, live, budget, 1), until=0))
        live.prepared = session.head

    def _must_publish(self, session: Session, view: View, budget: Budget, limit: int) -> bool:
        layout = view.layout
        made_for_less = layout.threshold and (budget.threshold > 1.5 * layout.threshold or layout.is_blank)
        if view.overgrown or view.size > budget.limit or made_for_less:
            return True
        if view.size > limit:  # squeezed by this turn: worth it only if it frees much
            return view.size > budget.threshold * budgets.PREPARE_AT
        return (view.size > budget.threshold or layout.waiting) and not self.summarizer.is_working(session.n)

    async def _publish(
        self,
        session: Session,
        live: Live,
        budget: Budget,
        seconds: float = 0,
        instructions: str = "",
        *,
        forced: bool = False,
    ) -> Session:
        """Swap in the summaries that are ready. The prompt cache breaks here and nowhere else."""
        log.info("Compaction triggered for session %s", session.key)
        deadline = asyncio.get_running_loop().time() + (20 if forced else BUILD_SECONDS)
        job = self._job(session, live, budget, 0 if forced else 1, instructions)
        for last_try in (False, True):
            self.summarizer.want(job)
            await self.summarizer.built(session.n, max(0, deadline - asyncio.get_running_loop().time()))
            await self.summarizer.refined(session.n, 0 if last_try else seconds)
            with sessions.edit(self.db, session.n) as session:
                layout = layouts.lay_out(
                    views.read_history(self.db, session, self.settings, budget, session.head), budget
                )
                if last_try or not layout.waiting:
                    layout.threshold = max(1, self._budget(session, live).threshold)
                    session.profile = msgspec.json.encode(live.profile).decode()
                    publications.publish(self.db, session, layout)
                    break
            job = replace(job, until=max(job.until, layout.cut), least=0)
        return session
