"""Importing the peer's database. Sessions are staged out of sight, and all appear in one last commit."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

from lossless_claw import messages, times, tokens
from lossless_claw.config import Settings
from lossless_claw.errors import StoreError
from lossless_claw.messages import Json, to_json
from lossless_claw.store import erase, events, intake, ledger, sessions, summaries
from lossless_claw.store.database import Database
from lossless_claw.store.failures import FAILURES, explain
from lossless_claw.store.files import Imported
from lossless_claw.store.sessions import Session
from lossless_claw.store.summaries import Summary
from lossless_claw.summarize import plan, standin
from lossless_claw.switch import merge
from lossless_claw.switch.peer import Peer, PeerSummary
from lossless_claw.transcript import Entry, fingerprint

BATCH = 200
LEASE = "import"


def _mark(conversation: Json) -> str:
    """The name under which we remember how far a conversation has been imported."""
    return f"peer {conversation['conversation_id']} {conversation['created_at']} {conversation['session_id']}"


def _entry(event: Json) -> Entry:
    return Entry(event["id"], event, to_json(event))


def _entries(
    peer: Peer, conversation: Json, after: int, start: int, opens_with_reset: bool
) -> Iterator[tuple[int, Entry]]:
    def reset(reason: str) -> tuple[int, Entry]:
        return -1, _entry({"type": "reset", "id": f"{_mark(conversation)} {reason}", "reason": reason})

    if opens_with_reset:
        yield reset("reset")
    cleared, results = False, set()
    for row, message in peer.messages(conversation["conversation_id"], after):
        if cleared and row["seq"] >= start:
            yield reset("new")
        cleared = row["seq"] < start
        ids = [message.get("toolCallId"), *(call.get("id") for call in messages.tool_calls(message))]
        twin = fingerprint(f"{ids} {message['timestamp']} {messages.text_of(message)}")
        if not any(ids) or twin not in results:  # the peer sometimes stores a tool call or its result twice
            results |= {twin} if any(ids) else set()
            entry_id = row.get("transcript_entry_id") or f"{_mark(conversation)} {row['seq']}"
            stamp = times.iso(message["timestamp"])
            yield row["seq"], _entry({"type": "message", "id": entry_id, "timestamp": stamp, "message": message})
    if cleared:
        yield reset("new")


class _Dag:
    """Copies summaries, sources first. One that does not fit the messages is left out, and made anew when due."""

    def __init__(self, db: Database, settings: Settings, session: Session, positions: dict[int, int]) -> None:
        self._db, self._settings, self._session, self._positions = db, settings, session, positions
        self._made: dict[str, Summary | None] = {}

    def copy(self, old: PeerSummary) -> Summary | None:
        if old.id not in self._made:
            self._made[old.id] = self._new(old, [part for part in map(self.copy, old.sources) if part])
        return self._made[old.id]

    def _new(self, old: PeerSummary, parts: list[Summary]) -> Summary | None:
        db, ends = self._db, [self._positions[end] for end in old.ends() if end in self._positions]
        if len(parts) < len(old.sources) or len(ends) < 2:
            return None
        place = (ends[0], ends[1], max((part.depth + 1 for part in parts), default=0))
        new = Summary(
            summaries.name(self._session.id, *place) if summaries.get(db, old.id) else old.id, self._session.n, *place
        )
        if not summaries.fits_in(db, new):
            return None
        standin.write(db, new, plan.targets_for(self._settings, 80_000), self._settings)
        if new.messages != events.extent(db, new.span, with_erased=True).messages:
            return None
        if not old.is_truncation:
            new.text, new.model, new.due = old.text, old.model, any(part.due for part in parts)
            new.size = tokens.size_of(new.text)
        summaries.save(db, new)
        return new


def _stage(
    db: Database, settings: Settings, peer: Peer, n: int, conversation: Json, tick: Callable[[int], None]
) -> None:
    found, after = peer.summaries(conversation["conversation_id"]), db.recall(_mark(conversation))
    wanted = {end for summary in found.values() for end in summary.seqs}
    positions: dict[int, int] = {}
    start = peer.context_start(conversation, found)
    entries = _entries(peer, conversation, -1 if after is None else after, start, sessions.get(db, n).head > 0)
    while batch := list(islice(entries, BATCH)):
        with sessions.edit(db, n) as session:
            intake.append(db, session, [entry for _, entry in batch])
            positions |= {seq: intake.position_of(db, session, entry.id) or 0 for seq, entry in batch if seq in wanted}
            session.seen = session.head
            tick(len(batch))
    dag = _Dag(db, settings, sessions.get(db, n), positions)
    for summary in sorted(found.values(), key=lambda summary: (summary.ends()[1:], bool(summary.sources))):
        with db.write():
            dag.copy(summary)
            tick(0)


def _publish(db: Database, n: int, conversations: list[Json], result: Imported) -> None:
    session_id = conversations[0]["session_id"]
    with sessions.edit(db, n) as session:
        session.state = "deleted" if "delete" in (conversations[-1].get("archive_cause") or "") else "open"
        session.id = session.id if sessions.by_id(db, session_id) else session_id
    result.sessions += 1
    result.messages += session.messages
    for conversation in conversations:
        db.remember(_mark(conversation), conversation["last"])
    if (live := sessions.by_id(db, session_id)) and live.source != "peer":
        with sessions.edit(db, live.n) as live:
            merge.finish(db, live)
            live.adopting = 1  # and once more, when the rest of its transcript has been read


def import_peer(
    db: Database, settings: Settings, path: Path, state: Path, result: Imported, progress: Callable[[int], object]
) -> None:
    owner = secrets.token_hex(8)
    folders = [Path(settings.large_files_dir).expanduser()] if settings.large_files_dir else []

    def tick(count: int) -> None:
        if not ledger.acquire(db, LEASE, owner):
            raise StoreError(f"Another process is importing into {db.path}. Try again when `lcm wait` returns.")
        progress(count)

    tick(0)
    try:
        for leftover in sessions.select(db, "state = 'staged'"):
            erase.delete_session(db, leftover.n)
        with closing(Peer(path, [*folders, path.parent / "lcm-files", state / "lcm-files"], result.problems)) as peer:
            groups = defaultdict(list)
            for conversation in _peer_read(peer, path):
                done = db.recall(_mark(conversation))
                if not settings.stores(conversation.get("session_key") or conversation["session_id"]):
                    result.left_out += 1
                elif conversation["last"] > (-1 if done is None else done):
                    groups[conversation["session_id"]].append(conversation)
            staged = {}
            for session_id, group in groups.items():
                key = group[-1].get("session_key") or session_id
                n = sessions.create(db, f"{session_id}#peer{secrets.token_hex(4)}", key, "peer", "staged").n
                staged[n] = group
                for conversation in group:
                    _stage(db, settings, peer, n, conversation, tick)
        with db.write():
            for n, group in staged.items():
                _publish(db, n, group, result)
    finally:
        ledger.release(db, owner)


def _peer_read(peer: Peer, path: Path) -> list[Json]:
    """Its conversations, once the file is known to be sound: later errors are then our own database's."""
    try:
        if not peer.is_sound():
            raise StoreError(f"The database {path} is damaged. Nothing was imported.")
        return peer.conversations()
    except FAILURES as error:
        raise explain(error, path) from None


def import_if_changed(
    ours: Path, settings: Settings, path: Path, state: Path, progress: Callable[[int], object]
) -> Imported | None:
    """For the peer's file at our own configured path. It may have grown if the user went back to the peer."""
    files = [file.stat() for file in (path, Path(f"{path}-wal")) if file.exists()]
    stamp = [[stat.st_size, stat.st_mtime_ns] for stat in files if stat.st_size]
    with closing(Database(ours)) as db:
        if db.recall("peer file") == stamp:
            return None
        import_peer(db, settings, path, state, result := Imported(), progress)
        db.remember("peer file", stamp)
    return result
