"""The parts that the engine works with, and the upkeep that no turn asks for."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from lossless_claw import config
from lossless_claw.config import Settings
from lossless_claw.errors import LcmError
from lossless_claw.models.client import Models
from lossless_claw.models.host import Host
from lossless_claw.recall.meaning import Embedder
from lossless_claw.recall.tools import Tools
from lossless_claw.store import erase, reindex
from lossless_claw.store.background import Background
from lossless_claw.store.database import Database
from lossless_claw.store.failures import FAILURES, explain
from lossless_claw.store.location import locate
from lossless_claw.store.problems import Problems
from lossless_claw.store.sessions import Session
from lossless_claw.summarize.summarizer import Summarizer
from lossless_claw.switch import importer

T = TypeVar("T")
LOCK_WAIT_MS = 1500  # then the turn goes on without us, and is caught up later
SWITCH_WAIT_SECONDS = 4
log = logging.getLogger("lcm")


class Services:
    def __init__(self, settings: Settings, state: Path, host: Host) -> None:
        self.settings, self.state = settings, state
        path, self._peer = locate(config.database_path(settings, state))
        self.db = Database(path, create=True, wait_ms=LOCK_WAIT_MS)
        self.problems = Problems(path)
        self.background = Background(self.db, self._failed)
        self.models = Models(self.db, settings, host, self.problems)
        self.summarizer = Summarizer(self.db, self.models, self.background)
        self.embedder = Embedder(self.db, self.models, self.problems)
        self.tools = Tools(self.db, self.models, self.embedder)
        self._reading: dict[int, float] = {}  # sessions with more of their transcript to come
        self._closing = False

    def start(self) -> None:
        """Take up what a long-lived process looks after."""
        self.problems.begin()
        self.db.checkpoint_in_background()
        if self._peer:
            self.background.start("switch", partial(self._switch, self._peer))
        self._reindex()

    async def aclose(self) -> None:
        self._closing = True
        await self.background.close()
        self.models.close()
        with suppress(*FAILURES):
            erase.give_space_back(self.db)  # merging the index leaves free pages
        self.db.close()

    async def guard(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run a hook. A damaged index is rebuilt and the hook tried again; other failures become a cause and a fix."""
        try:
            try:
                return await work()
            except FAILURES as error:
                if not self._mend_index(error):
                    raise
                return await work()
        except FAILURES as error:
            explained = explain(error, self.db.path)
            self.problems.report("database", str(explained), logged=True)
            raise explained from None

    def stored(self, session: Session, *, more: bool) -> None:
        """A page of a session's transcript has been committed."""
        self.problems.clear("database")
        self._reading.pop(session.n, None)
        if more:
            self._reading[session.n] = time.monotonic()
            self.background.start("read", self._while_reading)
        if session.unindexed:
            self._reindex()
        if self.settings.embedding_model:
            self.background.start(f"embed {session.key}", partial(self.embedder.catch_up, session.key))

    async def switched(self) -> None:
        """Nothing is stored until the peer's history is in, as it may belong in front."""
        await self.background.wait("switch", SWITCH_WAIT_SECONDS)
        if self.background.running("switch"):
            raise LcmError(f"Importing {self._peer}, the TypeScript plugin's database. It is only read.")

    async def _while_reading(self) -> None:
        """Stay busy in the eyes of `lcm wait` while the bridge pages a long transcript."""
        while any(time.monotonic() - last < 10 for last in self._reading.values()):
            await asyncio.sleep(0.02)
        self._reading.clear()

    async def _switch(self, peer: Path) -> None:
        def check(_: int) -> None:
            if self._closing:
                raise LcmError("The import was interrupted, and will start again.")

        result = await asyncio.to_thread(
            importer.import_if_changed, self.db.path, self.settings, peer, self.state, check
        )
        if result:
            log.info("Imported %d messages from %s into %s", result.messages, peer, self.db.path)
            for problem in result.problems[:20]:
                self.problems.note("import", problem)

    def _reindex(self) -> None:
        async def rebuild() -> None:
            while reindex.rebuild_some(self.db, 40):
                await asyncio.sleep(0.001)

        if reindex.is_incomplete(self.db):
            self.background.start("index", rebuild)

    def _mend_index(self, error: Exception) -> bool:
        if not reindex.is_damage(error):
            return False
        self.problems.note("index", f"The search index was damaged ({error}). It is being rebuilt from the messages.")
        reindex.start_over(self.db)
        self._reindex()
        return True

    def _failed(self, error: Exception) -> None:
        """Background work is asked for again by the next turn, so a failure only needs telling."""
        if isinstance(error, LcmError):
            self.problems.note("background", str(error))
        elif not isinstance(error, FAILURES):
            log.error("Background work failed", exc_info=error)
        elif not self._mend_index(error):
            self.problems.report("database", str(explain(error, self.db.path)))
