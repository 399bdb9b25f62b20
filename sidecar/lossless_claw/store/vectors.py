"""Embeddings, by the rowid that their passage has in the search index."""

from collections.abc import Iterable

from lossless_claw.store import index
from lossless_claw.store.database import Database
from lossless_claw.store.events import Span


def put(db: Database, rows: list[tuple[int, bytes]]) -> None:
    db.connection.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)


def of(db: Database, within: Span) -> Iterable[tuple[int, bytes]]:
    return db.rows("SELECT passage, vector FROM vectors WHERE passage BETWEEN ? AND ?", *index.rowids(within))


def use_model(db: Database, model: str) -> None:
    """Vectors from different models cannot be compared."""
    if db.recall("embedding_model") != model:
        with db.write():
            db.run("DELETE FROM vectors; UPDATE sessions SET embedded = 0")
            db.remember("embedding_model", model)
