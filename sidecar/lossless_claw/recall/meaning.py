"""Search by meaning: a vector for each passage that the user or the assistant wrote."""

import asyncio
import time
from collections.abc import Iterable
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from lossless_claw import messages
from lossless_claw.errors import LcmError
from lossless_claw.models.client import Models
from lossless_claw.recall.postings import Rowids
from lossless_claw.store import events, index, sessions
from lossless_claw.store import vectors as store
from lossless_claw.store.database import Database
from lossless_claw.store.events import Span
from lossless_claw.store.problems import Problems

BATCH = 24
NEAREST = 300
QUERY_SECONDS = 5
RETRY_SECONDS = 60


def similar(db: Database, vector: bytes, spans: Iterable[Span]) -> tuple[Rowids, NDArray[np.float64]] | None:
    """The nearest passages, each with a nearness from 0, for the least near of them, to 1."""
    query = np.frombuffer(vector, dtype=np.int8).astype(np.float32)
    rows = (row for span in spans for row in store.of(db, span) if len(row[1]) == len(vector))
    rowids, cosines = [], []
    while batch := list(islice(rows, 4096)):
        keys, blobs = zip(*batch, strict=True)
        matrix = np.frombuffer(b"".join(blobs), dtype=np.int8).reshape(len(batch), -1).astype(np.float32)
        rowids.append(np.array(keys, dtype=np.int64))
        cosines.append(matrix @ query / (np.sqrt(np.einsum("ij,ij->i", matrix, matrix)) + 1e-9))
    if not rowids:
        return None
    scores = np.concatenate(cosines).astype(np.float64)
    top = np.argsort(-scores)[:NEAREST]
    least = scores[top[-1]] if len(top) > 1 else 0
    return np.concatenate(rowids)[top], (scores[top] - least) / (scores[top[0]] - least + 1e-9)


def _next_batch(db: Database, n: int) -> tuple[int, list[tuple[int, str]]]:
    """The position that a batch reaches, and its passages."""
    session = sessions.get(db, n)
    batch = list(events.shown(db, events.span(n, session.embedded + 1, session.head), limit=BATCH))
    texts = []
    for stored in batch:
        text = index.searchable_text(stored)
        for number, (start, end, kind) in enumerate(index.passages_of(stored, text)[:200]):
            if kind < index.TOOL and (part := messages.replace_base64(text[start:end]).strip()):
                texts.append((index.rowid_for(stored.key, number, kind, part), part))
    return batch[-1].position if len(batch) == BATCH else session.head, texts


class Embedder:
    def __init__(self, db: Database, models: Models, problems: Problems) -> None:
        self._db, self._models, self._problems = db, models, problems
        self._retry_at = 0.0

    async def _embed(self, texts: list[str]) -> list[bytes] | None:
        if time.monotonic() < self._retry_at:
            return None
        try:
            vectors = await self._models.embed(texts)
        except LcmError as error:
            self._retry_at = time.monotonic() + RETRY_SECONDS
            cause = (
                f"The embedding model {self._models.settings.embedding_model} {error}. Word search serves meanwhile."
            )
            self._problems.report("embeddings", cause, same="failing")
            return None
        self._problems.clear("embeddings")
        return vectors

    async def query(self, text: str) -> bytes | None:
        """None when there is no model, or it is slow: word search serves then."""
        if not self._models.settings.embedding_model or not text.strip():
            return None
        try:
            vectors = await asyncio.wait_for(self._embed([messages.well_formed(text[:2000])]), QUERY_SECONDS)
        except TimeoutError:
            return None
        return vectors[0] if vectors else None

    async def catch_up(self, key: str) -> None:
        """Embed what is new in the sessions with this key."""
        db = self._db
        store.use_model(db, self._models.settings.embedding_model)
        while behind := [session for session in sessions.by_key(db, key) if session.embedded < session.head]:
            reached, texts = await db.read(_next_batch, behind[-1].n)
            vectors = await self._embed([text for _, text in texts]) if texts else []
            if vectors is None:
                return
            with sessions.edit(db, behind[-1].n) as session:
                if session.revision == behind[-1].revision:  # else some of it may have been erased
                    store.put(db, [(rowid, vector) for (rowid, _), vector in zip(texts, vectors, strict=True)])
                    session.embedded = reached
