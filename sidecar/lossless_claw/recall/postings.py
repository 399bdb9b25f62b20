"""Lists of passages from the index, as arrays, for a set of spans."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lossless_claw.store import index
from lossless_claw.store.database import Database
from lossless_claw.store.events import Span

Rowids = NDArray[np.int64]
MOST_SEEKS = 8  # for more spans than this, one pass over all that lies between them is quicker


def fetch(db: Database, expression: str, spans: Sequence[Span], limit: int = -1, *, newest: bool = False) -> Rowids:
    """Sorted rowids. With a limit, a result of that length may be incomplete, and a shorter one is not."""
    if len(spans) <= MOST_SEEKS:
        lists = [index.postings(db, expression, span, limit, newest=newest) for span in spans]
        return np.sort(np.fromstring(",".join(filter(None, lists)), dtype=np.int64, sep=","))
    lows, highs = np.array(spans).T
    hull, wanted = Span(int(lows[0]), int(highs[-1])), limit
    while True:
        rowids = fetch(db, expression, [hull], wanted, newest=newest)
        keys = rowids >> index.KEY_SHIFT
        inside: Rowids = rowids[keys <= highs[np.searchsorted(lows, keys, side="right") - 1]]
        if limit < 0 or len(rowids) < wanted or len(inside) >= limit:
            return inside
        wanted *= 8


def messages_in(spans: Sequence[Span]) -> int:
    return sum(high - low + 1 for low, high in spans)
