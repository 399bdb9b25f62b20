"""What is wrong right now, for the log and for `lcm status`.

It has a file of its own, of fixed size, so that it can be written when the database is locked, damaged or out of disk.
"""

import json
import logging
from contextlib import suppress
from pathlib import Path

from lossless_claw import times
from lossless_claw.messages import Json, well_formed
from lossless_claw.store.location import create_private

FILE_BYTES = 16_384
KEPT_MS = 86_400_000  # how long a problem is still listed after it has ended
log = logging.getLogger("lcm")


class Problems:
    def __init__(self, database: Path) -> None:
        self._path = Path(f"{database}-status")
        self._open: dict[str, str] = {}

    def all(self) -> Json:
        """By topic: `cause`, `since`, and `ended` once it has."""
        try:
            saved = json.loads(self._path.read_bytes())
        except (OSError, ValueError):
            return {}
        return {topic: item for topic, item in saved.items() if item.get("ended", times.LATEST) > times.now() - KEPT_MS}

    def begin(self) -> None:
        """Make the file. Problems of an earlier process count as ended until they are met again."""
        self._save({topic: {"ended": times.now(), **item} for topic, item in self.all().items()})

    def report(self, topic: str, cause: str, same: str = "", *, logged: bool = False) -> None:
        """Log a cause once, however often it recurs. Causes with an equal `same` count as one."""
        if self._open.get(topic) != (same or cause):
            self._open[topic] = same or cause
            log.log(logging.DEBUG if logged else logging.WARNING, cause)
            self._save(self.all() | {topic: {"cause": well_formed(cause)[:400], "since": times.now()}})

    def clear(self, topic: str) -> None:
        if self._open.pop(topic, None):
            saved = self.all()
            saved.get(topic, {})["ended"] = times.now()
            self._save(saved)

    def note(self, topic: str, cause: str) -> None:
        """Report something that happened and is over."""
        self.report(topic, cause)
        self.clear(topic)

    def _save(self, problems: Json) -> None:
        with suppress(OSError):
            create_private(self._path)
            with self._path.open("r+b") as file:
                file.write(json.dumps(problems).encode().ljust(FILE_BYTES))
                file.truncate()
