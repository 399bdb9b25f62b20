"""The lifecycle, in the host's words.

`ingest` stores what the transcript has gained. `assemble` returns the last publication and the messages since. As that
nears the threshold, summaries are prepared in the background; when it crosses, they are published.
"""

from lossless_claw.messages import Json
from lossless_claw.recall.scope import Caller
from lossless_claw.services import Services
from lossless_claw.store import sessions
from lossless_claw.store.sessions import Session
from lossless_claw.turn import assembling, compacting, storing
from lossless_claw.turn.conversation import Conversation
from lossless_claw.turn.hooks import Ask, Compact, Page, Ref, Spawn, full_key
from lossless_claw.turn.live import Live

LIVE_SESSIONS = 32


class Engine:
    def __init__(self, services: Services) -> None:
        self.services, self.db = services, services.db
        self._lives: dict[int, Live] = {}  # the most recently used last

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
        if not page.file and page.saved != saved:  # another process has read on, or a backup was restored
            return {"stored": True, "cursor": saved, "stale": True}
        entries, refusals = storing.read(page, saved)
        with self.db.write(), sessions.edit(self.db, storing.open_session(self.db, page, known, entries).n) as session:
            conversation = self._conversation(session)
            new = storing.store(conversation, page, entries)
        for cause in refusals:
            self.services.problems.note("transcript", cause)
        self.services.stored(session, more=page.more)
        if page.terminal and not page.more:
            compacting.prepare(conversation)
        return {"stored": True, "cursor": session.cursor, "new": len(new), "more": page.more}

    async def assemble(self, ask: Ask) -> Json:
        """The context for a request, as a change to the one that the bridge holds. It never waits for a model."""
        session = sessions.by_id(self.db, ask.session_id) if self._stores(ask) else None
        if session is None or session.source == "peer" or ask.saved not in (None, session.cursor):
            return {"stale": True}
        return await assembling.assemble(self._conversation(session), ask)

    async def compact(self, request: Compact) -> Json:
        """`/compact`, or the host's demand for room."""
        if session := sessions.by_id(self.db, request.session_id):
            return await compacting.compact(self._conversation(session), request)
        return compacting.declined("nothing to compact")

    async def maintain(self, ref: Ref, seconds: float) -> None:
        """Start what is due. A one-shot run, whose process is about to end, waits for it."""
        if session := sessions.by_id(self.db, ref.session_id):
            compacting.prepare(self._conversation(session))
            await self.services.summarizer.refined(session.n, seconds)

    async def prepare_subagent_spawn(self, spawn: Spawn) -> None:
        parents = sessions.by_key(self.db, full_key(spawn.parent_key, spawn.agent_id))
        parents = parents or sessions.by_key(self.db, spawn.parent_key)
        if parents and self.services.settings.stores(spawn.child_key):
            sessions.link_child(self.db, parents[-1].n, spawn.child_key)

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
        return all(self.services.settings.stores(key or ref.session_id) for key in {ref.session_key, ref.key})

    def _conversation(self, session: Session) -> Conversation:
        known = self._lives.pop(session.n, None)
        live = self._lives[session.n] = known or Live(sessions.profile_of(session))
        if len(self._lives) > LIVE_SESSIONS:
            del self._lives[next(iter(self._lives))]
        return Conversation(self.services, session, live)
