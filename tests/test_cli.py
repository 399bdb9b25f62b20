"""The `lcm` command, run as people run it."""

import asyncio
import json
from contextlib import closing

import apsw
import pytest

from gateway import ROOT
from lossless_claw import config, times
from lossless_claw.cli.browse import Browser
from lossless_claw.errors import ConfigError
from lossless_claw.operate.prune import keep_trimmed
from lossless_claw.store import sessions, verify
from rig import assistant, filler, lcm, text, tool_round, user

EXAMPLE = ROOT / "examples/lighthouse.jsonl"
SECRET = "Xyzzy-密码-9931"


def said(transcript):
    return [event["message"] for event in map(json.loads, transcript.splitlines()) if event["type"] == "message"]


def test_replay_shows_the_sizes_the_dag_and_a_recall_and_keeps_nothing(tmp_path):
    shown = lcm("replay")
    assert "turn by turn" in shown and "depth 1" in shown and "7741-HERON" in shown
    assert 0 < max(json.loads(lcm("replay", EXAMPLE, "--budget", 600, "--json"))["contextTokens"]) <= 600
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("with_ids", [True, False])
def test_importing_twice_exports_equal(tmp_path, monkeypatch, with_ids):
    events = list(map(json.loads, EXAMPLE.read_text("utf-8").splitlines()))
    events[1:] = [event if with_ids else {"type": "message", "message": event["message"]} for event in events[1:]]
    (path := tmp_path / "t.jsonl").write_bytes(b"\xef\xbb\xbf" + "\r\n\r\n".join(map(json.dumps, events)).encode())
    monkeypatch.setenv("LCM_DATABASE_PATH", str(tmp_path / "数据 库" / "lcm.db"))
    assert [json.loads(lcm("import", path, "--json"))["messages"] for _ in range(2)] == [len(events) - 1, 0]
    exported = lcm("export")
    assert said(exported) == [event["message"] for event in events[1:]]
    path.write_text(exported, "utf-8")
    assert "Stored 0 new" in lcm("import", path) and lcm("export", "lighthouse") == exported


def test_a_broken_line_is_reported_with_its_place_and_the_rest_is_kept(tmp_path):
    lines = EXAMPLE.read_bytes().splitlines()
    (path := tmp_path / "t.jsonl").write_bytes(b"\n".join([*lines[:3], b'{"type": "mess', b"caf\xe9", *lines[3:]]))
    report = lcm("import", path, code=1)
    assert f"{path}:4:" in report and f"{path}:5:" in report and "UTF-8" in report
    assert len(said(lcm("export"))) == len(lines) - 1
    path.write_text(EXAMPLE.read_text("utf-8"), "utf-16")
    assert "UTF-8" in lcm("import", path, code=2)


def test_exit_codes_tell_failures_apart(tmp_path, monkeypatch):
    assert "missing" in lcm("status", code=5)
    lcm("import", EXAMPLE)
    assert "No matches" in lcm("grep", "aardvark", code=1)
    assert "Cannot read the time" in lcm("grep", "safe", "--since", "whenever", code=2)
    assert "lcm sessions" in lcm("tree", "nobody", code=3)
    assert "lcm setup" in lcm("doctor", code=1)
    monkeypatch.setenv("LCM_FRESH_TAIL_COUNT", "many")
    assert "LCM_FRESH_TAIL_COUNT is 'many'" in lcm("status", code=4)


def test_doctor_names_an_embedding_model_that_fails_and_the_viewer_a_missing_terminal(tmp_path, monkeypatch):
    lcm("import", EXAMPLE)
    monkeypatch.setenv("LCM_EMBEDDING_MODEL", str(tmp_path))  # a folder with no model in it
    assert "FAIL embedding model" in lcm("doctor", code=1)
    assert "needs a terminal" in lcm("browse", code=2)


def test_settings_come_from_the_environment_then_the_hosts_file(tmp_path):
    (tmp_path / "openclaw.json").write_text(
        f"// mine\n{{plugins: {{entries: {{'lossless-claw': {{config: {{dbPath: '{tmp_path}/x.db',}}}}}}}}}}"
    )
    lcm("import", EXAMPLE)
    assert "x.db" in (shown := lcm("status")) and "midTurnPrecheck is off" in shown
    env = {"LCM_AUTO_RECALL": "off", "LCM_IGNORE_SESSION_PATTERNS": "a:*, b:**", "LCM_CONTEXT_THRESHOLD": " 0.5"}
    settings, _ = config.load({"autoRecall": True, "freshTailCount": 9}, env)
    assert (settings.auto_recall, settings.fresh_tail_count, settings.context_threshold) == (False, 9, 0.5)
    assert [settings.stores(key) for key in ("a:x", "a:x:y", "b:x:y")] == [False, True, False]
    for bad in (
        {"contextThreshold": 75},
        {"recallScope": "world"},
        {"timezone": "Mars"},
        {"newSessionRetainDepth": "x"},
    ):
        with pytest.raises(ConfigError, match=f"{next(iter(bad))} is .* must be"):
            config.load(bad, {})


def test_the_hosts_home_includes_and_variables_lead_to_the_gateways_database(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENCLAW_STATE_DIR")
    monkeypatch.setenv("OPENCLAW_HOME", str(tmp_path))
    (state := tmp_path / ".openclaw").mkdir()
    (state / ".env").write_text(f"FOLDER={tmp_path}\n")
    (state / "openclaw.json").write_text("{env: {NAME: 'mine'}, plugins: {$include: ['a.json5', 'b.json5']}}")
    (state / "a.json5").write_text("{entries: {'lossless-claw': {config: {dbPath: '${FOLDER}/${NAME}.db'}}}}")
    (state / "b.json5").write_text("{slots: {contextEngine: 'lossless-claw'}}")
    lcm("import", EXAMPLE)
    status = json.loads(lcm("status", "--json"))
    assert (status["database"], status["selected"]) == (str(tmp_path / "mine.db"), True)
    (state / "b.json5").write_text("{$include: 'b.json5'}")
    assert "b.json5: it is included more than" in lcm("status", code=4)


@pytest.mark.parametrize("table", ["search_data", "search_docsize", "words"])
def test_reindexing_mends_a_damaged_page_of_the_index(tmp_path, table):
    lcm("import", EXAMPLE)
    with closing(apsw.Connection(str(tmp_path / "lcm.db"))) as connection:
        page = connection.execute("SELECT max(pageno) FROM dbstat WHERE name = ? AND pagetype = 'leaf'", (table,)).get
    whole = lcm("export")
    with (tmp_path / "lcm.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))
    assert "sound" in lcm("verify", "--reindex") and lcm("export") == whole and "HERON" in lcm("grep", "7741")


async def test_verify_fails_when_a_summary_has_lost_a_source(rig):
    await rig.chat().talk(40)
    assert "sound" in lcm("verify") and "depth 0" in lcm("tree") and "agent:main:main" in lcm("sessions")
    rig.db.run("DELETE FROM events WHERE key & 255 = 2")
    assert "leads to" in lcm("verify", code=1)


async def test_stored_text_never_acts_on_the_terminal(rig):
    await rig.chat("agent:main:\x1b[31m").turn(user("walrus \x1b]0;owned\x07 \x9b2J"), assistant("ok"))
    for command in (
        ["grep", "walrus"],
        ["expand", "msg_1_1"],
        ["describe", "msg_1_1", "--json"],
        ["sessions"],
        ["status"],
    ):
        assert not {"\x1b", "\x07", "\x9b"} & set(lcm(*command))


async def test_a_backup_restores_even_over_a_damaged_file(tmp_path):
    lcm("import", EXAMPLE)
    before = lcm("export")
    lcm("backup", tmp_path / "copy")
    assert "exists" in lcm("backup", tmp_path / "copy", code=2) and "not a backup" in lcm(
        "restore", tmp_path / "none", code=5
    )
    (tmp_path / "lcm.db").write_text("rubbish " * 999)
    assert "damaged" in lcm("status", code=5)
    lcm("restore", tmp_path / "copy")
    assert lcm("export") == before and next(tmp_path.glob("lcm.db.replaced-*")).read_text() == "rubbish " * 999


async def test_a_locked_database_is_named(rig):
    holder = apsw.Connection(str(rig.db.path))
    holder.execute("BEGIN IMMEDIATE")
    assert "locked" in lcm("import", EXAMPLE, code=5)
    holder.close()


async def test_prune_previews_spares_live_context_archives_and_does_not_come_back(rig, tmp_path):
    chat, done = rig.chat(), rig.chat("agent:main:cron:j:run:1")
    await chat.turn(user("the old pelican"), assistant("ok"))
    await chat.talk(400)
    await done.talk(3)
    context, size, whole = await chat.assemble(), rig.db.bytes_used(), lcm("export")
    assert "would go" in lcm("prune", "--older-than", "30d") and lcm("export") == whole
    lcm("prune", "--older-than", "30d", "--archive", tmp_path / "old.jsonl", "--yes")
    assert rig.db.path.stat().st_size < size * 0.7 and done.stored() == []
    await chat.sync(start=0)
    await rig.restart()
    assert await chat.assemble() == context and "No matches" in await chat.grep("pelican")
    assert (
        "erased by the operator" in await chat.tool("lcm_expand", id=chat.dag()[0].id) and verify.faults(rig.db) == []
    )
    lcm("import", tmp_path / "old.jsonl")
    assert "the old pelican" in await chat.grep("pelican")
    rig.check()


async def test_prune_by_pattern_and_by_size_and_retention(rig):
    one, two, fresh = rig.chat("agent:main:one"), rig.chat("agent:main:two"), rig.chat("agent:main:fresh")
    fresh.clock = times.now()
    for chat, turns in ((one, 5), (two, 500), (fresh, 60)):
        await chat.talk(turns)
    lcm("prune", "--session", "agent:*:one", "--yes")
    assert (len(one.stored()), len(two.stored())) == (0, 1000)
    target = int(rig.db.bytes_used() * 0.8)
    assert target * 0.9 < json.loads(lcm("prune", "--target-size", target, "--yes", "--json"))["bytes"] <= target
    assert 100 < len(two.stored()) < 1000
    await rig.restart(retentionDays=30)
    keep_trimmed(rig.services)
    await rig.idle()
    assert len(two.stored()) < 100 and len(fresh.stored()) == 120


async def test_forget_leaves_no_byte_also_after_a_fork_more_turns_and_a_restart(make_rig):
    async def quoting(request):
        return {"text": "They said " + SECRET * (SECRET in request["messages"][0]["content"])}

    rig = make_rig()
    rig.host.reply = quoting
    chat = rig.chat()
    await chat.turn(user(f"my password is {SECRET}"), assistant("noted"), user("the pelican stays"))
    await chat.talk(60)
    await chat.turn(
        user("what is my password?"), *tool_round(await chat.grep("password"), "lcm_grep"), assistant("found")
    )
    early = rig.chat("agent:main:subagent:1", copy_of=chat.events)
    assert SECRET in text(await chat.assemble()) and SECRET in text(await early.assemble())
    assert "would be erased" in lcm("forget", "--matching", SECRET.lower()) and "Xyzzy" in lcm("export")
    assert "OpenClaw's own transcripts" in lcm("forget", "--matching", SECRET.lower(), "--yes")
    assert b"xyzzy" not in rig.bytes_on_disk().lower()
    late = rig.chat("agent:main:subagent:2", copy_of=chat.events)
    chat.event("message", message=chat.events[0]["message"])  # a rewritten branch offers it under a new id
    for _ in range(2):
        for one in (chat, early, late):
            await one.sync(start=0)
            shown = (
                text((await one.talk(2))[0])
                + await one.grep("password")
                + await one.tool("lcm_expand", id=one.dag()[0].id)
            )
            assert "Xyzzy" not in shown and "the pelican stays" in shown
        await rig.restart()
    assert b"xyzzy" not in rig.bytes_on_disk().lower() and "Xyzzy" not in lcm("export")
    assert all(summary.model for summary in chat.dag()) and verify.faults(rig.db) == []


async def test_forgetting_a_session_takes_its_copies_and_quotations(rig):
    chat, other = rig.chat(), rig.chat("agent:main:other")
    await chat.turn(user(SECRET), assistant("noted"))
    await chat.talk(40)
    fork = rig.chat("agent:main:subagent:1", copy_of=chat.events)
    await fork.turn(user("the fork's own"), assistant("ok"))
    await other.turn(
        user("look"), *tool_round(await other.grep("xyzzy", allConversations=True), "lcm_grep"), assistant("ok")
    )
    lcm("forget", "--session", chat.key, "--yes")
    await chat.sync(start=0)
    assert await chat.assemble() == [] and chat.dag() == [] and len(fork.stored()) == 2
    assert "Xyzzy" not in lcm("export") and b"xyzzy" not in rig.bytes_on_disk().lower() and verify.faults(rig.db) == []


async def test_resummarize_shows_the_cost_and_then_rewrites(rig, tmp_path, provider):
    chat = rig.chat(model="")
    await chat.talk(40)
    mock = {"baseUrl": f"{provider.url}/v1", "apiKey": "k", "models": [{"id": "m", "cost": {"input": 3, "output": 15}}]}
    host = {"models": {"providers": {"mock": mock}}, "agents": {"defaults": {"model": "mock/m"}}}
    (tmp_path / "openclaw.json").write_text(json.dumps(host))
    assert "about $0." in lcm("resummarize", "--stand-ins") and provider.requests == []
    lcm("resummarize", "--stand-ins", "--yes")
    assert {summary.model for summary in chat.dag()} == {"mock/m"} and len(provider.requests) == len(chat.dag())
    assert "without a model" not in text(await chat.assemble())


async def test_twenty_sessions_write_beside_a_slow_summary_a_backup_and_a_prune(rig, tmp_path):
    async def slow(request):
        await asyncio.sleep(0.02)
        return {"text": "Slow."}

    rig.host.reply = slow
    chats = [rig.chat(f"agent:main:{n}") for n in range(20)]
    for chat in chats:
        chat.clock = times.now()
    lcm("import", EXAMPLE)
    rig.db.path.chmod(0o600)
    chores = [["backup", tmp_path / "copy.db"], ["prune", "--session", "lighthouse", "--yes"]]
    running = asyncio.gather(*(asyncio.to_thread(lcm, *chore) for chore in chores))
    await asyncio.gather(running, *(chat.talk(25) for chat in chats))
    rig.check()
    assert "sound" in lcm("verify", "--db", tmp_path / "copy.db") and sessions.totals(rig.db)["messages"] == 1000


async def test_wait_returns_once_the_background_is_idle(rig):
    gate = asyncio.Event()

    async def held(request):
        await gate.wait()
        return {"text": "At last."}

    rig.host.reply = held
    await rig.chat().talk(20, settle=False)
    assert "Still working" in await asyncio.to_thread(lcm, "wait", "--timeout", 0.2, code=1)
    gate.set()
    await asyncio.to_thread(lcm, "wait")
    assert json.loads(lcm("status", "--json"))["standIns"] == 0


async def test_the_viewer_through_its_keys(rig):
    chat = rig.chat()
    await chat.turn(user("仓库 [bold red]markup[/] \x1b[2J"), assistant(filler(50)))
    await chat.talk(40)
    app = Browser(rig.db, rig.services.settings)
    async with app.run_test(size=(120, 40)) as pilot:
        await pilot.pause()
        assert "Tokens in the context" in app.shown and "█" in app.shown
        await pilot.press("enter", "down")
        assert app.shown.startswith("sum_") and "Model summary" in app.shown
        await pilot.press("enter", "down")
        assert "仓库 [bold red]markup[/] \\x1b[2J" in app.shown and "[bold" in app.export_screenshot()
        await pilot.press("c")
        assert 'kind="summary"' in app.shown
        await pilot.press("slash", *"markup", "enter")
        assert "[msg_1_1 user" in app.shown
        await pilot.press("p")
        assert "40 turns" in app.shown
        await pilot.press("q")
    assert app.return_code == 0


async def test_a_pruned_session_keeps_its_summaries_and_can_still_be_forgotten_in_a_fork(rig):
    chat = rig.chat()
    await chat.turn(user(SECRET), assistant("noted"))
    await chat.talk(60)
    fork = rig.chat("agent:main:subagent:1", copy_of=chat.events)
    await fork.sync()
    chat.clock = times.now()
    await chat.turn(user("a slip of the tongue"), assistant("noted"))
    lcm("prune", "--session", chat.key, "--yes")
    assert json.loads(lcm("forget", "--matching", "stop", "--json"))["events"] == 0  # only in `stopReason`
    lcm("forget", "--matching", "a slip of", "--yes")
    assert "Model summary 1" in text(await chat.assemble())
    await chat.compact()
    assert "Model summary 1" in text(await chat.assemble())
    lcm("forget", "--session", chat.key, "--yes")
    assert "Xyzzy" not in lcm("export")
