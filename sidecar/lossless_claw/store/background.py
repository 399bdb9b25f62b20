"""Named background tasks, which hold a lease while any runs so that `lcm wait` can see them."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress

import apsw

from lossless_claw.store import ledger
from lossless_claw.store.database import Database
from lossless_claw.store.failures import FAILURES


class Background:
    def __init__(self, db: Database, on_error: Callable[[Exception], object]) -> None:
        self._db, self._on_error = db, on_error
        self.owner = secrets.token_hex(8)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._renewal: asyncio.TimerHandle | None = None
        self._closed = False

    def start(self, name: str, work: Callable[[], Awaitable[object]]) -> None:
        """Start `work`, unless a task of that name is running."""
        if name not in self._tasks and not self._closed:
            if not self._tasks:
                self._renew()
            self._tasks[name] = asyncio.create_task(self._run(name, work))

    def running(self, name: str, *, by_another: bool = False) -> bool:
        return name in self._tasks and not (by_another and self._tasks[name] is asyncio.current_task())

    async def wait(self, name: str, seconds: float) -> None:
        if name in self._tasks:
            await asyncio.wait([self._tasks[name]], timeout=seconds)

    async def idle(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks.values())

    async def persist(self, write: Callable[[], object]) -> None:
        """Write something that was paid for, waiting out a lock or a full disk."""
        for _ in range(0 if self._closed else 120):
            with suppress(apsw.BusyError, apsw.FullError):
                write()
                return
            await asyncio.sleep(5)
        write()

    async def close(self) -> None:
        self._closed = True
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        self._release()

    async def _run(self, name: str, work: Callable[[], Awaitable[object]]) -> None:
        try:
            await work()
        except Exception as error:
            self._on_error(error)
        finally:
            del self._tasks[name]
            if not self._tasks:
                self._release()

    def _renew(self) -> None:
        self._renewal = asyncio.get_running_loop().call_later(ledger.LEASE_MS / 3000, self._renew)
        with suppress(*FAILURES), self._db.write():
            ledger.acquire(self._db, self.owner, self.owner)
            ledger.renew(self._db, self.owner)

    def _release(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            self._renewal = None
            with suppress(*FAILURES):
                ledger.release(self._db, self.owner)
