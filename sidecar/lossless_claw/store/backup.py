"""Consistent copies, taken and brought back while other processes use the database."""

from contextlib import closing
from pathlib import Path

import apsw

from lossless_claw import times
from lossless_claw.errors import InputError, StoreError
from lossless_claw.store.database import Database
from lossless_claw.store.failures import FAILURES, explain
from lossless_claw.store.location import create_private, identify, open_unchanged
from lossless_claw.store.schema import MIGRATIONS


def _dated(path: Path, label: str) -> Path:
    return path.with_name(f"{path.name}.{label}-{times.iso(times.now()).replace(':', '')}")


def back_up(db: Database, target: Path | None = None) -> Path:
    if target is None or target.is_dir():
        target = _dated(target / db.path.name if target else db.path, "backup")
    if target.exists():
        raise InputError(f"{target} exists. Name a new file.")
    partial = target.with_name(f"{target.name}.partial")
    try:
        partial.unlink(missing_ok=True)
        create_private(partial)
        db.run("VACUUM INTO ?", str(partial))
        return partial.rename(target)
    except (apsw.FullError, apsw.IOError, apsw.CantOpenError, OSError) as error:
        raise explain(error, target) from None
    finally:
        if partial.exists():
            partial.unlink()


def restore(backup: Path, path: Path) -> Path | None:
    """Replace the database by a backup. Return where what it replaced was kept."""
    if (kind := identify(backup)) != "ours":
        raise StoreError(f"{backup} is not a backup made by lcm: it is {'foreign' if kind == 'peer' else kind}.")
    with closing(open_unchanged(backup)) as source:
        try:
            if source.pragma("user_version") > len(MIGRATIONS):
                raise StoreError(f"The backup {backup} is newer than this release. Upgrade lossless-claw first.")
            if source.pragma("quick_check") != "ok":
                raise StoreError(f"The backup {backup} is damaged. Nothing was changed.")
        except FAILURES as error:
            raise explain(error, backup) from None
        kept = _set_aside(path) if path.exists() else None
        with closing(Database(path, create=True)) as db, db.connection.backup("main", source, "main") as copy:
            copy.step()
    return kept


def _set_aside(path: Path) -> Path:
    kept = _dated(path, "replaced")
    try:
        with closing(Database(path)) as db:
            return back_up(db, kept)
    except (StoreError, apsw.CorruptError) as error:
        if not isinstance(error.__context__ or error, apsw.CorruptError | apsw.NotADBError):
            raise
    for suffix in ("", "-wal", "-shm"):  # too damaged to copy
        if Path(f"{path}{suffix}").exists():
            Path(f"{path}{suffix}").rename(f"{kept}{suffix}")
    return kept
