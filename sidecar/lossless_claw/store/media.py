"""Inbound images. The host keeps them in files that it later deletes, so they are copied in."""

import base64
from contextlib import suppress
from pathlib import Path

from lossless_claw import messages
from lossless_claw.messages import Json
from lossless_claw.store.database import Database
from lossless_claw.store.events import Stored

MAX_BYTES = 20 * 2**20


def keep(db: Database, stored: Stored, state: Path) -> None:
    """The host names a file by a media:// URL or, from some channels, by its path. No other folder is read."""
    inbound = state / "media" / "inbound"
    for item in messages.attachments(stored.message):
        name, kind = str(item.get("url") or item.get("path")), str(item.get("contentType"))
        path = inbound / name.removeprefix("media://inbound/")
        with suppress(OSError, ValueError):  # already gone: the message still names it
            is_inbound = path.resolve().parent == inbound.resolve()
            if kind.startswith("image/") and is_inbound and path.stat().st_size <= MAX_BYTES:
                sql = "INSERT OR IGNORE INTO media VALUES (?, ?, ?, ?)"
                db.run(sql, stored.key, path.name, kind, path.read_bytes())


def images(db: Database, stored: Stored) -> list[Json]:
    """A message's images, as blocks for a tool result."""
    inline = [(block.get("mimeType"), block.get("data")) for block in messages.images(stored.message)]
    kept = (
        db.all("SELECT type, data FROM media WHERE key = ?", stored.key) if messages.attachments(stored.message) else []
    )
    found = inline + [(kind, base64.b64encode(data).decode()) for kind, data in kept]
    return [{"type": "image", "mimeType": kind, "data": data} for kind, data in found if isinstance(data, str)]
