"""What every command shares: finding the database, and printing safely."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

from lossless_claw import config
from lossless_claw.config import Settings
from lossless_claw.host_config import plugin_entry, read_host_config, state_dir
from lossless_claw.messages import Json
from lossless_claw.store.database import Database
from lossless_claw.store.failures import FAILURES, explain
from lossless_claw.store.location import locate

PATH = click.Path(path_type=Path, readable=False)  # each command names a missing or unreadable file in its own words
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
db_option = click.option("--db", type=PATH, help="The database, in place of LCM_DATABASE_PATH.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do it. Without this, only a preview is shown.")
session_option = click.option("--session", "-s", help="A session's key, id or number.")

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    """Stored text must never act on the terminal: control characters are spelt out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str) -> None:
    print(safe(text))


def warn(text: str) -> None:
    print(safe(text), file=sys.stderr)


def show(data: object, text: str, as_json: bool) -> None:
    if as_json:
        print(_CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(data, ensure_ascii=False, indent=2)))
    else:
        say(text)


@dataclass
class Place:
    """The same settings and database that the plugin uses."""

    settings: Settings
    host_config: Json
    path: Path
    peer: Path | None  # the TypeScript plugin's database, if it has the configured path


def find(path: Path | None, *, look: bool = True) -> Place:
    host_config = read_host_config()
    settings, _ = config.load(plugin_entry(host_config).get("config") or {})
    configured = path.absolute() if path else config.database_path(settings, state_dir())
    return Place(settings, host_config, *(locate(configured) if look else (configured, None)))


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        raise explain(error, path) from None


@contextmanager
def opened(path: Path | None, *, create: bool = False) -> Iterator[tuple[Database, Place]]:
    place = find(path)
    with explained(place.path), closing(Database(place.path, create=create)) as db:
        yield db, place


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """A bar on a terminal, and nothing in a pipe. The function that it gives advances it."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=total)
        yield lambda steps=1: bar.advance(task, steps)
