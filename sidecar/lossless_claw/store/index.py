"""The search index: which passages hold which terms.

A passage's rowid holds its message's key, its number, who wrote it and roughly how long it is. So scope is a range of
rowids, and ranking needs nothing but the lists of rowids.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from lossless_claw import words
from lossless_claw.messages import Role, is_host_context, prose, replace_base64, sender, text_of, to_json
from lossless_claw.store.database import Database
from lossless_claw.store.events import Span, Stored

KEY_SHIFT, NUMBER_SHIFT, KIND_SHIFT = 17, 5, 3
NUMBER_MASK = (1 << KEY_SHIFT - NUMBER_SHIFT) - 1
USER, ASSISTANT, TOOL, SUMMARY = range(4)
LENGTHS = (6, 10, 15, 22, 33, 50, 80, 130)  # distinct words, for each value of a rowid's last three bits
ENCODED = "\ue000"  # the term for a passage of a message with base64, which is not indexed
KNOWN_WORDS = 80_000
Row = tuple[int, str]  # a passage's rowid and terms


class Passage(NamedTuple):
    start: int
    end: int
    kind: int


def searchable_text(stored: Stored) -> str:
    """Our own tools' calls and results are left out, so that they never crowd out the originals."""
    left_out = stored.role == Role.RECALL or is_host_context(stored.message)
    return "" if left_out else text_of(stored.message, searchable=True)


def passages_of(stored: Stored, text: str) -> list[Passage]:
    """Of its `searchable_text`."""
    message = stored.message
    said = len(prose(message)) if stored.role == Role.ASSISTANT else len(text) if stored.role == Role.USER else 0
    length = max(words.PASSAGE_CHARS, len(text) // 2000)
    parts = ((0, said, USER if stored.role == Role.USER else ASSISTANT), (said, len(text), TOOL))
    return [Passage(*span, kind) for start, end, kind in parts for span in words.passages(text, start, end, length)]


class _Vocabulary(dict[str, str]):
    """The terms of the words that this connection has lately put in the `words` table."""

    def __init__(self, schema: int) -> None:
        self.schema = schema  # SQLite's count, which moves when any process rebuilds the index or restores a backup
        self.unsaved: list[str] = []

    def __missing__(self, word: str) -> str:
        self.unsaved.append(word)
        terms = self[word] = words.word_terms(word)
        return terms


def _vocabulary(db: Database) -> _Vocabulary:
    schema = db.value("PRAGMA schema_version")
    known: _Vocabulary | None = db.cache.get("words")
    if known is None or known.schema != schema or len(known) > KNOWN_WORDS:
        known = db.cache["words"] = _Vocabulary(schema)
    return known


def _row(key: int, number: int, kind: int, text: str, terms_of: Callable[[str], str] = words.word_terms) -> Row:
    found, runs = words.split(text)
    distinct = set(found)
    paired = [pair for run in runs for pair in words.pairs(f"{run} ")]  # with the space, its last character too
    length = min(7, bisect_left(LENGTHS, len(distinct) + (len(set(paired)) + len(runs)) // 2))
    terms = " ".join([*map(terms_of, distinct), *paired])
    return key << KEY_SHIFT | number << NUMBER_SHIFT | kind << KIND_SHIFT | length, terms


def rowid_for(key: int, number: int, kind: int, text: str) -> int:
    return _row(key, number, kind, text)[0]


def _merge(db: Database, pages: int) -> None:
    """Each write does its own share of merging the index's segments. FTS5 by itself saves that up into bursts."""
    if db.value("SELECT v FROM search_config WHERE k = 'automerge'") != 0:
        db.run("INSERT INTO search (search, rank) VALUES ('automerge', 0)")
    db.run("INSERT INTO search (search, rank) VALUES ('merge', ?)", 4 + pages)


def _insert(db: Database, rows: list[Row]) -> None:
    db.connection.executemany("INSERT INTO search (rowid, terms) VALUES (?, ?)", rows)
    _merge(db, sum([len(terms) for _, terms in rows]) // 400)


def add(db: Database, messages: Sequence[Stored]) -> None:
    if not messages:
        return
    rows, vocabulary = [], _vocabulary(db)
    for stored in messages:
        text = searchable_text(stored)
        plain = replace_base64(text, " ")
        extra = f" {ENCODED}" if plain != text else ""
        if stored.role == Role.USER and (name := sender(stored.message)):
            extra = " ".join([extra, *words.query_terms(name)])
        for number, (start, end, kind) in enumerate(passages_of(stored, text)):
            if end < len(plain) and plain[end - 1 : end + 1].isalnum():
                end += words.LONGEST_WORD  # a cut with no break nearby: index the word that it splits
            if (part := plain[start:end]).strip() or not number:
                rowid, terms = _row(stored.key, number, kind, part, vocabulary.__getitem__)
                rows.append((rowid, terms + extra))
    _insert(db, rows)
    new, vocabulary.unsaved = to_json(sorted(map(str.casefold, vocabulary.unsaved))), []
    db.run("INSERT OR IGNORE INTO words SELECT value FROM json_each(?)", new)


def rowids(within: Span) -> tuple[int, int]:
    return within.low << KEY_SHIFT, (within.high + 1 << KEY_SHIFT) - 1


def put_summary(db: Database, key: int, depth: int, text: str) -> None:
    """A summary is filed under its last message, with its depth as the passage number."""
    rowid, terms = _row(key, depth, SUMMARY, text)
    db.run("DELETE FROM search WHERE rowid = ?", rowid | 7)
    if text:
        _insert(db, [(rowid | 7, terms)])


def remove(db: Database, within: Span) -> None:
    """Take the messages in a span out of the index and the vectors."""
    where = f"id BETWEEN ? AND ? AND id >> {KIND_SHIFT} & 3 != {SUMMARY}"
    doomed = db.all(f"SELECT id FROM search_docsize WHERE {where}", *rowids(within))
    db.connection.executemany("DELETE FROM search WHERE rowid = ?", doomed)
    _merge(db, len(doomed))
    db.run("DELETE FROM vectors WHERE passage BETWEEN ? AND ?", *rowids(within))


def any_of(terms: Iterable[str]) -> str:
    """An FTS5 expression. Terms hold only letters and digits, and are quoted all the same."""
    quoted = (f'"{term[:-1]}"*' if term.endswith("*") else f'"{term}"' for term in terms)
    return f"({' OR '.join(quoted)})"


def postings(db: Database, expressions: Sequence[str], within: Span, limit: int, *, newest: bool = False) -> list[str]:
    """For each expression, the matching rowids with commas between. One string crosses into Python quickest."""
    if not expressions:
        return []
    rows = f"""SELECT rowid FROM search WHERE search MATCH expression.value AND rowid BETWEEN ? AND ?
        ORDER BY rowid {"DESC" if newest else ""} LIMIT ?"""
    sql = f"""SELECT group_concat(ifnull((SELECT group_concat(rowid) FROM ({rows})), ''), ';')
        FROM json_each(?) AS expression"""
    return str(db.value(sql, *rowids(within), limit, to_json(expressions)) or "").split(";")


def words_with(db: Database, piece: str, *, at_start: bool, limit: int) -> list[str]:
    if at_start:
        return db.column(
            "SELECT word FROM words WHERE word >= ? AND word < ? LIMIT ?", piece, f"{piece}\U0010ffff", limit
        )
    return db.column("SELECT word FROM words WHERE instr(word, ?) LIMIT ?", piece, limit)
