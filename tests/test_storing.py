"""Every message is kept once and whole, whichever way it arrives."""

import json
import lzma
import stat

import apsw
import pytest

from gateway import ROOT
from lossless_claw import transcript
from lossless_claw.errors import StoreError
from lossless_claw.store import database, schema, sessions
from lossless_claw.store.database import Database
from lossless_claw.turn.hooks import Page
from rig import assistant, calls, filler, result, text, tool_round, user


async def test_redelivery_after_a_restart_and_a_compaction_stores_nothing_twice(rig):
    chat = rig.chat()
    await chat.talk(3)
    await rig.restart()
    chat.write(user("seven"), assistant("eight"))
    assert [(await chat.sync(start=0))["new"] for _ in range(2)] == [2, 0]
    await chat.talk(40)
    assert chat.dag()
    assert (await chat.sync(start=0))["new"] == 0
    rig.check()


async def test_five_identical_messages_in_one_second_are_all_kept_and_reachable(rig):
    chat = rig.chat()
    chat.write(*[user("yes", timestamp=chat.clock)] * 5)
    await chat.talk(40)
    page = await chat.tool("lcm_expand", id=chat.dag()[0].id)
    assert page.count("]\nyes\n") == 5


async def test_signatures_unknown_fields_and_broken_unicode_survive_a_restart(rig):
    thought = {"type": "thinking", "thinking": "", "thinkingSignature": "sig=="}
    reply = calls("a") | {"provider": "p", "model": "m", "neverSeen": {"x": [1.5, None]}}
    reply["content"].insert(0, thought)
    image = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
    chat = rig.chat()
    await chat.turn(
        user([{"type": "text", "text": "line\u2028break 🦩"}, image]), reply, result("a", "half \ud83d and \0 nul")
    )
    await rig.restart()
    assert await chat.assemble() == [event["message"] for event in chat.events]
    assert "half \ufffd and" in await chat.grep("nul")
    rig.check()


@pytest.mark.parametrize(
    "hidden",
    [
        [{"role": "assistant", "content": [], "stopReason": "error", "errorMessage": "401"}],
        [assistant("", stopReason="aborted")],
        [assistant("Compacted", provider="openclaw", model="gateway-injected")],
        [{"role": "custom", "content": "x", "excludeFromContext": True}],
        [user("[OpenClaw heartbeat poll]"), assistant("HEARTBEAT_OK")],
        [user("[OpenClaw cron wake]"), *tool_round("ok", "heartbeat_respond", notify=False), assistant("NO_REPLY")],
    ],
)
async def test_rows_that_must_not_be_shown_are_stored_and_stay_out_of_the_context(rig, hidden):
    chat = rig.chat()
    said = [user("I get 401: invalid API key"), assistant("That error: 401 means the API key is wrong.")]
    await chat.turn(*said)
    for message in hidden * 3:
        chat.write(message)
        await chat.sync()
    assert text(await chat.assemble()) == text(said)
    rig.check()


async def test_a_wake_in_which_something_was_said_or_done_stays(rig):
    chat, (call, answer) = rig.chat(), tool_round("ok", "heartbeat_respond", notify=False)
    call["content"].insert(0, {"type": "text", "text": "The zebra backup failed."})
    for steps in ([call, answer], tool_round("the walrus is fed")):
        chat.write(user("[OpenClaw heartbeat poll]"), *steps, assistant("NO_REPLY"))
    assert len(await chat.assemble()) == 8 and "zebra backup" in await chat.grep("zebra")


async def test_a_rewritten_branch_replaces_the_old_one_and_can_be_switched_back(rig):
    chat = rig.chat()
    first, _, old_end = chat.write(user("start"), assistant("old walrus"), user("old end"))
    await chat.sync()
    chat.event("message", parentId=first, message=assistant("new walrus"))
    assert text(await chat.assemble()) == "start\nnew walrus"
    assert "old walrus" not in await chat.grep("walrus")
    chat.event("message", appendMode="side", message=user("aside"))
    chat.event("leaf", targetId=old_end)
    assert text(await chat.assemble()) == "start\nold walrus\nold end"
    rig.check()


async def test_a_chain_of_side_copies_replaces_the_end_once_a_leaf_names_it(rig):
    chat = rig.chat()
    poll = [user("[OpenClaw heartbeat poll]"), assistant("HEARTBEAT_OK")]
    parent, *_ = chat.write(user("start"), assistant("long walrus"), *poll, user("end"))
    for message in (assistant("cut walrus"), *poll, user("end")):
        parent = chat.event("message", parentId=parent, appendMode="side", message=message)
    assert text(await chat.assemble()) == "start\nlong walrus\nend"
    chat.event("leaf", targetId=parent)
    chat.write(assistant("after"))
    assert text(await chat.assemble()) == "start\ncut walrus\nend\nafter"
    chat.event("reset", appendMode="side", reason="reset")
    assert len(await chat.assemble()) == 4
    rig.check()


async def test_inbound_images_are_copied_by_url_or_by_path_and_from_no_other_folder(rig, tmp_path):
    (inbound := tmp_path / "media/inbound").mkdir(parents=True)
    for path in (inbound / "a.png", tmp_path / "private.png"):
        path.write_bytes(b"pixels")
    names = ["media://inbound/a.png", inbound / "a.png", tmp_path / "private.png", "media://inbound/../../private.png"]
    chat = rig.chat()
    chat.write(*(user("see", __openclaw={"media": [{"url": str(n), "contentType": "image/png"}]}) for n in names))
    await chat.sync()
    (inbound / "a.png").unlink()
    assert [len(await chat.blocks("lcm_expand", id=f"msg_1_{n}")) - 1 for n in (1, 2, 3, 4)] == [1, 1, 0, 0]


async def test_abandoning_summarised_messages_drops_their_summaries(rig):
    chat = rig.chat()
    await chat.talk(60)
    chat.event("leaf", targetId=chat.events[3]["id"])
    assert await chat.assemble() == [event["message"] for event in chat.events[:4]]
    await chat.talk(40)
    await chat.assemble()
    chat.assert_nothing_vanishes()
    rig.check()


async def test_a_summary_by_the_host_is_shown_only_when_its_originals_are_gone(rig):
    whole, cut = rig.chat("agent:main:a"), rig.chat("agent:main:b")
    whole.write(user("original"))
    for chat in (whole, cut):
        chat.event("compaction", summary="host summary")
    assert text(await whole.assemble()) == "original"
    assert text(await cut.assemble()) == "host summary"


@pytest.mark.parametrize("key", ["agent:main:dashboard:incognito-1", "agent:main:cron:x:run:1", "agent:ops:main"])
async def test_incognito_ignored_and_stateless_sessions_store_nothing(make_rig, key):
    rig = make_rig(ignoreSessionPatterns="agent:*:cron:**", statelessSessionPatterns=["agent:ops:*"])
    chat = rig.chat(key)
    chat.write(user("iguana"))
    assert await chat.sync() == {"stored": False}
    assert sessions.select(rig.db) == []


async def test_a_cursor_is_not_saved_past_a_running_turn(rig):
    chat = rig.chat()
    _, end, _ = chat.write(user("one"), assistant("done"), user("queued"))
    assert (await chat.sync(terminal=end))["cursor"] == ""
    assert text(await chat.assemble("queued", until=2)) == "one\ndone"


@pytest.mark.parametrize(
    ("content", "cause"),
    [("[" * 300 + "]" * 300, "nested"), ("[" * 99_999 + "]" * 99_999, "nested"), (None, "limit")],
    ids=range(3),
)
async def test_a_message_past_a_limit_is_refused_and_the_session_goes_on(rig, content, cause):
    chat = rig.chat()
    content = content or json.dumps("x" * transcript.MAX_LINE_CHARS)
    bad = f'{{"type":"message","id":"big","message":{{"role":"user","content":{content}}}}}'
    good = json.dumps({"type": "message", "id": "next", "parentId": "big", "message": user("still here")})
    await rig.engine.ingest(Page(**chat.ref, lines=[(1, bad), (2, good)], fenced=True))
    shown = text(await chat.assemble())
    assert "was not stored" in shown and cause in shown and shown.endswith("still here")


async def test_the_files_are_owner_only_and_an_empty_file_is_a_new_database(tmp_path, make_rig):
    (tmp_path / "lcm.db").touch(0o644)
    rig = make_rig()
    await rig.chat().talk(1)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("lcm.db*")} == {0o600}
    assert (rig.db.value("PRAGMA journal_mode"), rig.db.value("PRAGMA application_id")) == (
        "wal",
        schema.APPLICATION_ID,
    )


@pytest.mark.parametrize("kind", ["foreign", "damaged", "newer"])
def test_a_database_that_cannot_be_used_is_named_and_left_as_it_was(tmp_path, kind):
    path = tmp_path / "lcm.db"
    if kind == "damaged":
        path.write_bytes(filler(4000).encode())
    else:
        if kind == "newer":
            Database(path, create=True).close()
        connection = apsw.Connection(str(path))
        connection.execute("PRAGMA user_version = 99; CREATE TABLE other (x)")
        connection.close()
    before = path.read_bytes()
    with pytest.raises(StoreError, match=kind):
        Database(path, create=True)
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", [path.name for path in (ROOT / "tests/data").glob("format-*.db.xz")])
async def test_a_database_of_a_released_format_opens_whole_and_carries_on(tmp_path, make_rig, name):
    """Each file is what `lcm replay --db` wrote in the release that brought its format."""
    (tmp_path / "lcm.db").write_bytes(lzma.decompress((ROOT / "tests/data" / name).read_bytes()))
    rig = make_rig()
    chat = rig.chat("lighthouse", session_id="lighthouse")
    chat.events = list(map(json.loads, (ROOT / "examples/lighthouse.jsonl").read_text("utf-8").splitlines()[1:]))
    assert chat.stored() == [event["message"] for event in chat.events] and chat.dag()
    assert "不能在栏杆上钻孔" in await chat.grep("钻孔") and "7741-HERON" in await chat.grep(r"\d+-HERO")
    await chat.talk(60)
    await chat.assemble()
    chat.assert_nothing_vanishes()
    rig.check()


def test_an_interrupted_migration_leaves_nothing_and_then_runs_once(tmp_path, monkeypatch):
    path = tmp_path / "lcm.db"
    Database(path, create=True).close()
    step = "CREATE TABLE later (x); INSERT INTO later VALUES (1);"
    monkeypatch.setattr(database, "MIGRATIONS", [*schema.MIGRATIONS, f"{step} SELECT * FROM absent"])
    with pytest.raises(StoreError):
        Database(path)
    monkeypatch.setattr(database, "MIGRATIONS", [*schema.MIGRATIONS, step])
    assert [Database(path).column("SELECT x FROM later") for _ in range(2)] == [[1], [1]]
