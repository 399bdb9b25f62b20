"""What the database's errors mean to a person."""

from pathlib import Path

import apsw
import zstandard

from lossless_claw.errors import StoreError

FAILURES = (apsw.Error, zstandard.ZstdError)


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
            cause = f"is damaged ({error}). Run `lcm verify --reindex`, then `lcm restore` if damage remains"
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
