"""Taking over from the TypeScript plugin."""

import hashlib
import json

import pytest

from lossless_claw import config, messages
from lossless_claw.store import sessions
from lossless_claw.store.database import Database
from lossless_claw.store.files import Imported
from lossless_claw.switch import importer
from peer_db import PeerDb
from rig import Chat, assistant, filler, lcm, text, tool_round, user

IMAGE = {"type": "image", "data": "UE5H", "mimeType": "image/png"}


@pytest.fixture
def talked():
    """A transcript of 130 messages, not yet attached to an engine."""
    chat = Chat(None, "agent:main:main", session_id="s1")
    chat.write(
        user("the pelican is called Percy"),
        assistant("明白 \ud83d"),
        user([IMAGE]),
        *tool_round(filler(9000) + " MARKER"),
    )
    chat.write(
        assistant("ok"), *(message for _ in range(62) for message in (user(filler(100)), assistant(filler(400))))
    )
    return chat


def write_peer(path, chat, *, skip=0, cleared=False):
    peer = PeerDb(path)
    number, ids = peer.conversation(chat.id, chat.key, chat.events[skip:])
    peer.summary(number, "sum_a", "Peer summary A.", ids[:40])
    peer.summary(number, "sum_b", "Peer summary B.", ids[40:70])
    peer.summary(number, "sum_top", "Peer summary of both.", ["sum_a", "sum_b"])
    peer.summary(number, "sum_cut", "chopped [Truncated from 900 tokens]", ids[70:100])
    peer.context(number, ["sum_top", *ids[-4:]] if cleared else ["sum_top", "sum_cut", *ids[100:]])
    peer.conversation("s2", "agent:main:cron:x", chat.events[:1])
    peer.sql.close()
    return hashlib.sha256(path.read_bytes()).hexdigest()


def contents(said):
    return [(message["role"], message["content"]) for message in said]


def test_the_command_imports_everything_once_and_changes_nothing(tmp_path, talked, monkeypatch):
    (folder := tmp_path / "old").mkdir()
    digest = write_peer(folder / "lcm.db", talked)
    monkeypatch.setenv("LCM_IGNORE_SESSION_PATTERNS", "agent:*:cron:**")
    assert [json.loads(lcm("import", folder / "lcm.db", "--json"))["messages"] for _ in range(2)] == [130, 0]
    exported = [event["message"] for event in map(json.loads, lcm("export").splitlines()) if "message" in event]
    assert contents(exported) == contents(event["message"] for event in talked.events)
    assert "Percy" in lcm("expand", "sum_top") and "MARKER" in lcm("grep", "marker")
    assert "chopped" not in lcm("describe", "sum_cut") and "sound" in lcm("verify")
    assert hashlib.sha256((folder / "lcm.db").read_bytes()).hexdigest() == digest
    assert sorted(path.name for path in folder.iterdir()) == ["lcm-files", "lcm.db"]


def test_a_missing_large_file_is_reported_and_the_rest_is_kept(tmp_path, talked):
    write_peer(tmp_path / "peer.db", talked)
    (tmp_path / "lcm-files/1/file_3").unlink()
    assert "file_3 is missing" in lcm("import", tmp_path / "peer.db", code=1)
    assert json.loads(lcm("status", "--json"))["messages"] == 131


def test_an_interrupted_import_shows_nothing_and_can_be_repeated(tmp_path, talked):
    write_peer(tmp_path / "peer.db", talked)
    db, ticks = Database(tmp_path / "lcm.db", create=True), iter(range(4))
    with pytest.raises(StopIteration):
        importer.import_peer(db, config.Settings(), tmp_path / "peer.db", tmp_path, Imported(), lambda _: next(ticks))
    assert sessions.select(db, "state = 'staged'") and lcm("export") == ""
    lcm("import", tmp_path / "peer.db")
    assert [session.messages for session in sessions.select(db, "1")] == [130, 1]


@pytest.mark.parametrize(
    ("peer_from", "host_from"),
    [(0, 0), (6, 0), (0, 110), (0, 130)],
    ids=["same", "host older", "peer older", "no transcript"],
)
async def test_the_plugin_carries_on_from_the_peers_file_at_its_own_path(
    tmp_path, make_rig, talked, peer_from, host_from
):
    digest = write_peer(tmp_path / "lcm.db", talked, skip=peer_from)
    rig = make_rig()
    await rig.idle()
    assert rig.db.path.name == "lcm-py.db" and rig.host.requests == []
    everything, talked.rig = [event["message"] for event in talked.events], rig
    talked.events = talked.events[host_from:]
    context = await talked.turn(user("hello"), assistant("hi"))
    assert "Peer summary of both." in text(context) and "chopped" not in text(context)
    assert contents(context[-2:]) == contents(everything[-2:])
    assert contents(talked.stored()[:-2]) == contents(everything)
    assert (await talked.grep("pelican")).count("Percy") == 1
    assert [session.id for session in sessions.by_key(rig.db, talked.key)] == ["s1"]
    assert not any(messages.prose(everything[50]) in prompt for prompt in rig.host.prompts)
    assert any(messages.prose(everything[91]) in prompt for prompt in rig.host.prompts)
    await rig.restart()
    await rig.idle()
    assert sessions.totals(rig.db)["messages"] == 133 and "sound" in lcm("verify")
    assert hashlib.sha256((tmp_path / "lcm.db").read_bytes()).hexdigest() == digest


async def test_what_new_cleared_stays_out_of_the_context(tmp_path, make_rig, talked):
    write_peer(tmp_path / "lcm.db", talked, cleared=True)
    talked.rig = make_rig()
    assert await talked.assemble() == [event["message"] for event in talked.events[-4:]]
    assert "Percy" in await talked.grep("pelican")


async def test_an_import_after_the_transcript_was_read_doubles_nothing(tmp_path, rig, talked):
    talked.rig = rig
    await talked.sync()
    write_peer(tmp_path / "peer.db", talked)
    lcm("import", tmp_path / "peer.db")
    assert sessions.totals(rig.db)["messages"] == 131 and "Peer summary of both." in text(await talked.assemble())


def test_the_peers_config_loads_unchanged():
    theirs = {
        "dbPath": "/a.db",
        "databasePath": "/b.db",
        "sweepMaxDepth": 2,
        "timezone": "Asia/Tokyo",
        "leafMinFanout": 8,
    }
    settings, unused = config.load(theirs | {"cacheAwareCompaction": {}}, {"LCM_LARGE_FILE_TOKEN_THRESHOLD": "900"})
    assert (settings.database_path, settings.incremental_max_depth, settings.large_file_threshold_tokens) == (
        "/a.db",
        2,
        900,
    )
    assert unused == ["leafMinFanout", "cacheAwareCompaction"]


async def test_what_was_erased_from_an_import_does_not_come_back_with_the_transcript(tmp_path, rig, talked):
    write_peer(tmp_path / "peer.db", talked)
    lcm("import", tmp_path / "peer.db")
    lcm("prune", "--older-than", "1d", "--yes")
    talked.rig = rig
    await talked.sync()
    assert len(talked.stored()) == 32
