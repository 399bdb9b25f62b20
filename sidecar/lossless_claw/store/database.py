"""Opening the database, transactions, and what its errors mean."""

import asyncio
import json
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import apsw
import zstandard

from lossless_claw.errors import StoreError
from lossless_claw.messages import json_bytes, to_json
from lossless_claw.store.schema import APPLICATION_ID, DICTIONARY, MIGRATIONS

P = ParamSpec("P")
T = TypeVar("T")
FAILURES = (apsw.Error, zstandard.ZstdError)
_PEER_TABLES = {"conversations", "messages", "message_parts", "summaries", "summary_parents", "context_items"}


def explain(error: Exception, path: Path) -> StoreError:
    match error:
        case apsw.BusyError() | apsw.LockedError():
            cause = "is locked by another process. Try again when that process has finished"
        case apsw.FullError():
            cause = "cannot grow: the disk is full. Free some space, or run `lcm prune`"
        case apsw.NotADBError():
            cause = "is damaged, or is not a SQLite file. Run `lcm restore`, or set LCM_DATABASE_PATH to another file"
        case apsw.Error() if "fts5" in str(error):
            cause = f"has a damaged search index ({error}). Run `lcm verify --reindex`"
        case apsw.CorruptError() | zstandard.ZstdError():
            cause = f"is damaged ({error}). Run `lcm verify`, then `lcm restore` if it confirms this"
        case apsw.CantOpenError() | apsw.ReadOnlyError() | apsw.PermissionsError() | OSError():
            cause = (
                f"is not writable ({getattr(error, 'strerror', None) or error}). Let this user write to the file "
                "and its folder (in Docker, check the volume's owner), or set LCM_DATABASE_PATH"
            )
        case apsw.IOError():
            cause = f"could not be read or written ({error}). Check the disk and its free space"
        case _:
            cause = f"failed: {error}"
    return StoreError(f"The database {path} {cause}.")


def open_unchanged(path: Path) -> apsw.Connection:
    """Read a file without leaving even a -wal or -shm file beside it."""
    path = path.resolve()
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    connection = apsw.Connection(f"{path.as_uri()}?{mode}", flags=apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI)
    connection.set_busy_timeout(2000)
    return connection


def identify(path: Path) -> str:
    """One of: missing, empty, ours, peer, foreign."""
    try:
        if not path.exists():
            return "missing"
        if path.is_dir():
            raise StoreError(f"The database path {path} is a folder. Name a file, such as {path / 'lcm.db'}.")
        with closing(open_unchanged(path)) as connection:
            application = connection.pragma("application_id")
            if application == APPLICATION_ID:
                return "ours"
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_schema")}
    except (apsw.Error, OSError) as error:
        raise explain(error, path) from None
    return "peer" if tables >= _PEER_TABLES else "foreign" if tables or application else "empty"


def locate(path: Path) -> tuple[Path, Path | None]:
    """Where our database is, and the peer's if that has the configured path."""
    beside = path.with_name("lcm-py.db" if path.name != "lcm-py.db" else "lcm-py2.db")
    kind = identify(path)
    if kind == "peer":
        return beside, path
    return beside if kind in ("missing", "empty") and beside.exists() else path, None


def create_private(path: Path) -> None:
    """Never open a file that exists: closing it would drop this process's SQLite locks."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    if path.stat().st_mode & 0o077:
        with suppress(PermissionError):  # made in advance by another user, for a volume
            path.chmod(0o600)


class Database:
    """One connection, for one thread at a time."""

    def __init__(self, path: Path, *, create: bool = False, wait_ms: int = 10_000) -> None:
        self.path = path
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
        self._compress = zstandard.ZstdCompressor(1, dict_data=dictionary, write_checksum=True).compress
        self._decompress = zstandard.ZstdDecompressor(dictionary).decompress
        self._threads: ThreadPoolExecutor | None = None
        self._readers: dict[int, Database] = {}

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
        if self._threads:
            self._threads.shutdown(cancel_futures=True)
        for database in (*self._readers.values(), self):
            database.connection.close(force=True)

    def rows(self, sql: str, *values: Any) -> Iterator[Any]:
        return self.connection.execute(sql, values)

    def all(self, sql: str, *values: Any) -> list[Any]:
        return self.connection.execute(sql, values).fetchall()

    run = all

    def row(self, sql: str, *values: Any) -> Any:
        return next(iter(self.all(sql, *values)), None)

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
        finally:
            if self.connection.in_transaction:
                self.run("ROLLBACK")

    def write(self) -> Any:
        """All or nothing. It joins a transaction that is already open."""
        return self._transaction("BEGIN IMMEDIATE")

    def snapshot(self) -> Any:
        return self._transaction("BEGIN")

    async def read(self, work: Callable[Concatenate["Database", P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run slow, read-only `work` on another thread's connection, so that turns do not wait for it."""

        def run() -> T:
            reader = self._readers.get(threading.get_ident()) or Database(self.path)
            self._readers[threading.get_ident()] = reader
            with reader.snapshot():
                return work(reader, *args, **kwargs)

        self._threads = self._threads or ThreadPoolExecutor(3, "read")
        return await asyncio.get_running_loop().run_in_executor(self._threads, run)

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
