"""A connection to the database: migrations, transactions, and work on other threads."""

import json
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import apsw
import zstandard

from lossless_claw.errors import StoreError
from lossless_claw.messages import json_bytes, to_json
from lossless_claw.store.failures import explain
from lossless_claw.store.location import create_private, identify
from lossless_claw.store.schema import APPLICATION_ID, DICTIONARY, MIGRATIONS

P = ParamSpec("P")
T = TypeVar("T")
CHECKPOINT_PAGES = 1000


class Database:
    """One connection, for one thread at a time."""

    def __init__(self, path: Path, *, create: bool = False, wait_ms: int = 10_000) -> None:
        self.path = path
        self.cache: dict[str, Any] = {}  # of what this connection has written; a rollback empties it
        kind = identify(path)
        if kind == "missing" and not create:
            raise StoreError(
                f"The database {path} is missing. It appears with the first turn, or set LCM_DATABASE_PATH."
            )
        if kind in ("peer", "foreign"):
            owner = "the TypeScript plugin; `lcm import` reads it" if kind == "peer" else "another program"
            raise StoreError(f"The database {path} is foreign: it belongs to {owner}. Set LCM_DATABASE_PATH elsewhere.")
        try:
            if create or kind == "empty":
                create_private(path)
            self.connection = apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READWRITE)
            self.connection.set_busy_timeout(10_000)
            self._migrate()
            self.connection.set_busy_timeout(wait_ms)
        except (apsw.Error, OSError) as error:
            raise explain(error, path) from None
        dictionary = zstandard.ZstdCompressionDict(DICTIONARY, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
        self._compress = zstandard.ZstdCompressor(3, dict_data=dictionary, write_checksum=True).compress
        self._decompress = zstandard.ZstdDecompressor(dictionary).decompress
        self._threads = ThreadPoolExecutor(3, "read")
        self._readers: dict[int, Database] = {}
        self._checkpoint: Future[None] | None = None

    def _migrate(self) -> None:
        version = self.value("PRAGMA user_version")
        if version > len(MIGRATIONS):
            raise StoreError(
                f"The database {self.path} is newer than this release: it has format {version}, and this release "
                f"reads up to {len(MIGRATIONS)}. Upgrade lossless-claw, or restore an older backup."
            )
        if version == 0:
            self.run("PRAGMA auto_vacuum = INCREMENTAL")
        # NORMAL survives a killed process. What a power cut loses is read again: the cursor is in the same commit.
        self.run("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8000000")
        for number in range(version, len(MIGRATIONS)):
            with self.write():
                if self.value("PRAGMA user_version") == number:  # else another process was quicker
                    self.run(MIGRATIONS[number])
                    self.run(f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {number + 1}")

    def close(self) -> None:
        for reader in self._readers.values():
            reader.connection.interrupt()
        self._threads.shutdown(cancel_futures=True)
        for database in (*self._readers.values(), self):
            database.connection.close(force=True)

    def rows(self, sql: str, *values: Any) -> Iterator[Any]:
        return self.connection.execute(sql, values)

    def all(self, sql: str, *values: Any) -> list[Any]:
        return self.connection.execute(sql, values).fetchall()

    run = all

    def row(self, sql: str, *values: Any) -> Any:
        rows = self.connection.execute(sql, values).fetchall()
        return rows[0] if rows else None

    def value(self, sql: str, *values: Any) -> Any:
        return (self.row(sql, *values) or (None,))[0]

    def column(self, sql: str, *values: Any) -> list[Any]:
        return [row[0] for row in self.rows(sql, *values)]

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        if self.connection.in_transaction:
            yield
            return
        self.run(begin)
        try:
            yield
            self.run("COMMIT")
        except BaseException:
            self.cache.clear()
            if self.connection.in_transaction:
                self.run("ROLLBACK")
            raise

    def write(self) -> AbstractContextManager[None]:
        """All or nothing. It joins a transaction that is already open."""
        return self._transaction("BEGIN IMMEDIATE")

    def snapshot(self) -> AbstractContextManager[None]:
        return self._transaction("BEGIN")

    async def read(self, work: Callable[Concatenate["Database", P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run slow, read-only `work` on another thread's connection, so that turns do not wait for it."""
        import asyncio  # most commands do without it, and start sooner

        def run() -> T:
            reader = self._for_this_thread()
            with reader.snapshot():
                return work(reader, *args, **kwargs)

        return await asyncio.get_running_loop().run_in_executor(self._threads, run)

    def _for_this_thread(self) -> "Database":
        if threading.get_ident() not in self._readers:
            self._readers[threading.get_ident()] = Database(self.path)
        return self._readers[threading.get_ident()]

    def checkpoint_in_background(self) -> None:
        """Copy the log into the file on another thread, so that no commit waits for the disk."""

        def copy(db: Database) -> None:
            with suppress(apsw.Error):  # as with SQLite's own checkpoints: the next one makes up for it
                db.connection.wal_checkpoint()

        def committed(_: apsw.Connection, __: str, pages: int) -> int:
            if pages > 8 * CHECKPOINT_PAGES:  # the log starts again only after a pause, and an import leaves none
                copy(self)
            elif pages > CHECKPOINT_PAGES and (self._checkpoint is None or self._checkpoint.done()):
                self._checkpoint = self._threads.submit(lambda: copy(self._for_this_thread()))
            return apsw.SQLITE_OK

        self.connection.set_wal_hook(committed)

    def pack(self, line: str) -> bytes:
        return self._compress(json_bytes(line))

    def unpack(self, body: bytes) -> str:
        return self._decompress(body).decode()

    def recall(self, name: str) -> Any:
        """A value saved by `remember`, or None."""
        return json.loads(self.value("SELECT value FROM meta WHERE name = ?", name) or "null")

    def remember(self, name: str, value: object) -> None:
        self.run("INSERT OR REPLACE INTO meta VALUES (?, ?)", name, to_json(value))

    def bytes_used(self) -> int:
        pages = self.value("PRAGMA page_count") - self.value("PRAGMA freelist_count")
        return int(pages * self.value("PRAGMA page_size"))
