"""The search index: which passages hold which terms.

A passage's rowid holds its message's key, its number, who wrote it and roughly how long it is. So scope is a range of
rowids, and ranking needs nothing but the lists of rowids.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import apsw

from lossless_claw import words
from lossless_claw.messages import Role, is_host_context, prose, replace_base64, sender, text_of, to_json
from lossless_claw.store import events, sessions
from lossless_claw.store.database import Database
from lossless_claw.store.events import Span, Stored
from lossless_claw.store.schema import INDEX

KEY_SHIFT, NUMBER_SHIFT, KIND_SHIFT = 17, 5, 3
NUMBER_MASK = (1 << KEY_SHIFT - NUMBER_SHIFT) - 1
USER, ASSISTANT, TOOL, SUMMARY = range(4)
LENGTHS = (6, 10, 15, 22, 33, 50, 80, 130)  # distinct words, for each value of a rowid's last three bits
ENCODED = "\ue000"  # the term for a passage of a message with base64, which is not indexed
_TABLES = ("search_data", "search_idx", "search_docsize", "search_config", "words")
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


def passages_of(stored: Stored) -> tuple[str, list[Passage]]:
    message, text = stored.message, searchable_text(stored)
    said = len(prose(message)) if stored.role == Role.ASSISTANT else len(text) if stored.role == Role.USER else 0
    length = max(words.PASSAGE_CHARS, len(text) // 2000)
    parts = ((0, said, USER if stored.role == Role.USER else ASSISTANT), (said, len(text), TOOL))
    return text, [
        Passage(*span, kind) for start, end, kind in parts for span in words.passages(text, start, end, length)
    ]


class _Vocabulary(dict[str, str]):
    """The terms of the words that this connection has lately put in the `words` table."""

    def __init__(self) -> None:
        self.unsaved: list[str] = []

    def __missing__(self, word: str) -> str:
        self.unsaved.append(word)
        terms = self[word] = words.word_terms(word)
        return terms


def _vocabulary(db: Database) -> _Vocabulary:
    version = db.value("PRAGMA schema_version")  # changes when any process rebuilds the index or restores a backup
    if db.cache.get("schema") != version:
        db.run("INSERT INTO search (search, rank) VALUES ('automerge', 0)")  # it works in bursts: see `_insert`
    if db.cache.get("schema") != version or len(db.cache["words"]) > KNOWN_WORDS:
        db.cache |= {"schema": version, "words": _Vocabulary()}
    vocabulary: _Vocabulary = db.cache["words"]
    return vocabulary


def _row(key: int, number: int, kind: int, text: str, terms_of: Callable[[str], str] = words.word_terms) -> Row:
    found, runs = words.split(text)
    distinct = set(found)
    paired = [pair for run in runs for pair in words.pairs(f"{run} ")]  # with the space, its last character too
    length = min(7, bisect_left(LENGTHS, len(distinct) + (len(set(paired)) + len(runs)) // 2))
    terms = " ".join([*map(terms_of, distinct), *paired])
    return key << KEY_SHIFT | number << NUMBER_SHIFT | kind << KIND_SHIFT | length, terms


def rowid_for(key: int, number: int, kind: int, text: str) -> int:
    return _row(key, number, kind, text)[0]


def _insert(db: Database, rows: list[Row]) -> None:
    """Each write does its own share of merging the index's segments, so that none pays for many."""
    db.connection.executemany("INSERT INTO search (rowid, terms) VALUES (?, ?)", rows)
    pages = 4 + sum([len(terms) for _, terms in rows]) // 400
    db.run("INSERT INTO search (search, rank) VALUES ('merge', ?)", pages)


def add(db: Database, messages: Sequence[Stored]) -> None:
    if not messages:
        return
    rows, vocabulary = [], _vocabulary(db)
    for stored in messages:
        text, passages = passages_of(stored)
        plain = replace_base64(text, " ")
        extra = f" {ENCODED}" if plain != text else ""
        if stored.role == Role.USER and (name := sender(stored.message)):
            extra = " ".join([extra, *words.query_terms(name)])
        for number, (start, end, kind) in enumerate(passages):
            if end < len(plain) and plain[end - 1 : end + 1].isalnum():
                end += words.LONGEST_WORD  # a cut with no break nearby: index the word that it splits
            if (part := plain[start:end]).strip() or not number:
                rowid, terms = _row(stored.key, number, kind, part, vocabulary.__getitem__)
                rows.append((rowid, terms + extra))
    _insert(db, rows)
    new, vocabulary.unsaved = to_json(sorted(map(str.casefold, vocabulary.unsaved))), []
    db.run("INSERT OR IGNORE INTO words SELECT value FROM json_each(?)", new)


def _rowids(within: Span) -> tuple[int, int]:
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
    doomed = db.all(f"SELECT id FROM search_docsize WHERE {where}", *_rowids(within))
    db.connection.executemany("DELETE FROM search WHERE rowid = ?", doomed)
    db.run("DELETE FROM vectors WHERE passage BETWEEN ? AND ?", *_rowids(within))


def any_of(terms: Iterable[str]) -> str:
    """An FTS5 expression. Terms hold only letters and digits, and are quoted all the same."""
    quoted = (f'"{term[:-1]}"*' if term.endswith("*") else f'"{term}"' for term in terms)
    return f"({' OR '.join(quoted)})"


def postings(db: Database, expressions: Sequence[str], within: Span, limit: int, *, newest: bool = False) -> list[str]:
    """For each expression, the matching rowids with commas between. One string crosses into Python quickest."""
    rows = f"""SELECT rowid FROM search WHERE search MATCH expression.value AND rowid BETWEEN ? AND ?
        ORDER BY rowid {"DESC" if newest else ""} LIMIT ?"""
    sql = f"""SELECT group_concat(ifnull((SELECT group_concat(rowid) FROM ({rows})), ''), ';')
        FROM json_each(?) AS expression"""
    found: str | None = db.value(sql, *_rowids(within), limit, to_json(expressions))
    return (found or "").split(";") if expressions else []


def words_with(db: Database, piece: str, *, at_start: bool, limit: int) -> list[str]:
    if at_start:
        return db.column(
            "SELECT word FROM words WHERE word >= ? AND word < ? LIMIT ?", piece, f"{piece}\U0010ffff", limit
        )
    return db.column("SELECT word FROM words WHERE instr(word, ?) LIMIT ?", piece, limit)


def is_sound(db: Database) -> bool:
    try:
        db.run("INSERT INTO search (search) VALUES ('integrity-check')")
    except Exception as error:
        if not is_damage(error):
            raise
        return False
    return True


def check_newest(db: Database, within: Span) -> None:
    """An index that has lost rows raises no error by itself. Before "no matches", see that it has a known message."""
    for stored in list(events.shown(db, within, newest_first=True, limit=12)):
        text = replace_base64(searchable_text(stored), " ")
        terms = words.query_terms(text if len(text) < 400 else text[:400].rpartition(" ")[0])
        if terms and not postings(db, [any_of(terms[:2])], Span(stored.key, stored.key), 1)[0]:
            raise apsw.CorruptError(f"fts5: {stored.id} is missing")


def is_damage(error: Exception) -> bool:
    """Whether an error comes from the index alone."""
    in_fts = getattr(error, "extendedresult", 0) == 267  # SQLITE_CORRUPT_VTAB
    return in_fts or any(
        sign in str(error) for sign in ("fts5", "vtable", "table: search", "main.search", "table: words")
    )


def start_over(db: Database) -> None:
    """Empty the index, however damaged it is. `rebuild_some` fills it again."""

    def replace(dropped: Sequence[str]) -> None:
        abandoned = to_json([table for table in ("search", *_TABLES) if table not in dropped])
        with db.write():
            db.run("PRAGMA writable_schema = ON")
            db.run("DELETE FROM sqlite_schema WHERE name IN (SELECT value FROM json_each(?))", abandoned)
            db.run("PRAGMA writable_schema = RESET")
            for table in dropped:
                db.run(f"DROP TABLE IF EXISTS {table}")
            db.run(f"{INDEX} UPDATE sessions SET unindexed = head")

    try:
        replace(_TABLES)
    except apsw.CorruptError:  # a table with a damaged page cannot even be dropped
        replace(())
        db.run("VACUUM")


def is_incomplete(db: Database) -> bool:
    return bool(db.value("SELECT 1 FROM sessions WHERE unindexed > 0"))


def rebuild_some(db: Database, batch: int = 100) -> bool:
    """Index the newest messages that wait for it. False when none did."""
    n = db.value("SELECT max(n) FROM sessions WHERE unindexed > 0")
    if n is None:
        return False
    with sessions.edit(db, n) as session:
        messages = events.whole(db, events.span(n, 1, session.unindexed), batch)
        done = messages[0].position - 1 if len(messages) == batch else 0
        add(db, messages)
        sql = "SELECT last, depth, text FROM summaries WHERE session = ? AND last > ? AND last <= ?"
        for last, depth, text in db.all(sql, n, done, session.unindexed):
            put_summary(db, events.key_of(n, last), depth, text)
        session.unindexed = done
    return True


def rebuild(db: Database, progress: Callable[[], object]) -> None:
    start_over(db)
    while rebuild_some(db, 500):
        progress()


def put_vectors(db: Database, rows: list[tuple[int, bytes]]) -> None:
    db.connection.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)


def vectors(db: Database, within: Span) -> Iterable[tuple[int, bytes]]:
    return db.rows("SELECT passage, vector FROM vectors WHERE passage BETWEEN ? AND ?", *_rowids(within))


def use_embedding_model(db: Database, model: str) -> None:
    """Vectors from different models cannot be compared."""
    if db.recall("embedding_model") != model:
        with db.write():
            db.run("DELETE FROM vectors; UPDATE sessions SET embedded = 0")
            db.remember("embedding_model", model)
