"""Lists of passages from the index, as arrays, for a set of spans."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from lossless_claw.store import index
from lossless_claw.store.database import Database
from lossless_claw.store.events import Span

Rowids = NDArray[np.int64]
MOST_SEEKS = 8  # for more spans than this, one pass over all that lies between them is quicker


class Spans:
    """Spans in order of key. A search of all conversations can have tens of thousands."""

    def __init__(self, bounds: Sequence[int]) -> None:
        self._lows, self._highs = np.array(bounds, dtype=np.int64).reshape(-1, 2).T.copy()
        self._ends = np.cumsum(self._highs - self._lows + 1)
        self.messages = int(self._ends[-1]) if len(self._ends) else 0

    @classmethod
    def of(cls, spans: Iterable[Span]) -> "Spans":
        return cls(list(chain.from_iterable(spans)))

    def __len__(self) -> int:
        return len(self._lows)

    def __getitem__(self, at: int) -> Span:
        return Span(int(self._lows[at]), int(self._highs[at]))

    def __iter__(self) -> Iterator[Span]:
        return map(Span, self._lows.tolist(), self._highs.tolist())

    def around(self, keys: Sequence[int]) -> Iterator[Span]:
        """The span that holds each key."""
        at = self._lows.searchsorted(keys, "right") - 1
        return map(Span, self._lows[at].tolist(), self._highs[at].tolist())

    def messages_up_to(self, key: int) -> int:
        at = self._lows.searchsorted(key, "right") - 1
        return int(self._ends[at] - max(0, self._highs[at] - key))

    def inside(self, rowids: Rowids) -> Rowids:
        keys = rowids >> index.KEY_SHIFT
        kept: Rowids = rowids[keys <= self._highs[self._lows.searchsorted(keys, "right") - 1]]
        return kept


def _read(db: Database, expressions: Sequence[str], spans: Iterable[Span], limit: int, newest: bool) -> list[Rowids]:
    by_span = [index.postings(db, expressions, span, limit, newest=newest) for span in spans]
    lists = [np.fromstring(",".join(filter(None, parts)), np.int64, sep=",") for parts in zip(*by_span, strict=True)]
    return [np.sort(rowids) for rowids in lists] if newest else lists


def fetch(
    db: Database, expressions: Sequence[str], spans: Spans, limit: int = -1, *, newest: bool = False
) -> list[Rowids]:
    """Sorted rowids for each expression. With a limit, a list of that length may be incomplete; a shorter is not."""
    if len(spans) <= MOST_SEEKS:
        return _read(db, expressions, spans, limit, newest)
    hull = [Span(spans[0].low, spans[-1].high)]

    def enough(expression: str, rowids: Rowids) -> Rowids:
        wanted = limit
        while len(inside := spans.inside(rowids)) < limit and len(rowids) == wanted:
            (rowids,) = _read(db, [expression], hull, wanted := wanted * 8, newest)
        return inside

    return list(map(enough, expressions, _read(db, expressions, hull, limit, newest)))
