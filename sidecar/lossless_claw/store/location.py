"""Where the database file is, and whose it is."""

import os
from contextlib import closing, suppress
from pathlib import Path

import apsw

from lossless_claw.errors import StoreError
from lossless_claw.store.failures import explain
from lossless_claw.store.schema import APPLICATION_ID

_PEER_TABLES = {"conversations", "messages", "message_parts", "summaries", "summary_parents", "context_items"}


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
