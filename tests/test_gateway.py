"""The real OpenClaw, judged by the requests that reach the provider. The tests share one gateway."""

import json
import re
import subprocess
import time
from contextlib import suppress

import pytest

from gateway import OLDEST, ROOT, OpenClaw, until
from provider import Provider
from rig import START, assistant, filler, unwrapped, user

FACT = "The vault code is ZEBRA-7741，仓库在杭州西湖区。"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    provider = Provider()
    token = {"baseUrl": f"{provider.url}/v1", "apiKey": "login-token", "auth": "token", "api": "openai-completions"}
    config = {
        "tools": {"profile": "coding"},
        "models": {
            "providers": {"login": token | {"models": [{"id": "main", "name": "main", "contextWindow": 128_000}]}}
        },
        "agents": {"defaults": {"compaction": {"midTurnPrecheck": {"enabled": True}}}},
        "plugins": {
            "load": {"paths": [str(ROOT / "tests/host/probe")]},
            "slots": {"memory": "probe"},
            "entries": {"lossless-claw": {"config": {"ignoreSessionPatterns": ["agent:*:ignored"], "retiredKey": 1}}},
        },
    }
    made = OpenClaw(tmp_path_factory.mktemp("home"), provider, config=config)
    made.link()
    made.start()
    made.chat("agent:main:idle", "the heron idles")
    made.idle_since = time.time()
    yield made
    made.stop()
    provider.close()


@pytest.fixture
def key(host, request):
    """A new session. Afterwards we hold each message of its transcript once, and every request was valid."""
    key, first, logged = (
        f"agent:main:{request.node.name[5:45]}{len(host.provider.requests)}".lower(),
        len(host.provider.requests),
        host.log.stat().st_size,
    )
    key = re.sub(r"[^\w:]", "_", key)
    yield key
    assert_stored(host, key)
    for sent in host.provider.requests[first:]:
        assert_valid(sent)
    assert b"own history" not in host.log.read_bytes()[logged:]


def messages_in(events):
    return [event["message"] for event in events if event["type"] == "message"]


def exported(host, name):
    return messages_in(map(json.loads, filter(None, host.lcm("export", name, check=False).split("\n"))))


def assert_stored(host, key):
    def said(messages):  # the host amends a row's metadata after steering
        return [(message["role"], message.get("content"), message.get("timestamp")) for message in messages]

    session_id = host.target(key)["sessionId"]
    until(lambda: said(exported(host, session_id)) == said(messages_in(host.transcript(key))), 15, "an equal export")


def assert_valid(request):
    waiting = []
    for message in request.body.get("messages", []) if "completions" in request.path else []:
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting and (message.get("content") or message.get("tool_calls"))
            waiting = [call["id"] for call in message.get("tool_calls", [])]
    assert not waiting and request.turns[-1][0] in ("user", "tool")


def call(name, **arguments):
    return f"\n@@tool {name} {json.dumps(arguments, ensure_ascii=False)}"


def spawn(**arguments):
    """The directives in the task are escaped, so that the child obeys them and the parent does not."""
    return "\n@@" + call("tool_call", id="sessions_spawn", args=arguments)[3:].replace("@", r"\u0040").replace(
        "$", r"\u0024"
    )


def with_history(host, key, turns=40):
    """A session with the fact at its start, and enough after it to need summaries."""
    host.chat(key, FACT)
    said = [message for _ in range(turns) for message in (user(filler(60)), assistant(filler(500)))]
    host.seed(key, [message | {"timestamp": START + n} for n, message in enumerate(said)])
    assert host.chat(key, "carry on") == "ok"
    host.lcm("wait")


def assert_still_compacts(host, key):
    host.seed(
        key,
        [message | {"timestamp": START} for _ in range(40) for message in (user(filler(60)), assistant(filler(500)))],
    )
    assert host.chat(key, "and now") == "ok"
    assert 'kind="summary"' in host.last.history and host.last.reply_room == 2048


def test_five_windows_of_talk_and_then_the_first_fact_word_for_word(host, key):
    first = len(host.provider.requests)
    host.chat(key, FACT)
    for n in range(62):
        said = (
            filler(3600)
            if n % 2
            else "".join(f"第{n}批货物的第{box}箱已经运到上海仓库，等待检查。" for box in range(220))
        )
        assert host.chat(key, said) == "ok"
    assert json.loads(host.lcm("status", "--json", "-s", key))["session"]["tokens"] > 5 * 32_000
    assert FACT not in host.last.history and re.search('depth="[1-9]"', host.last.history)
    assert (
        "Model summary" in host.last.history
        and "Probe memory" in host.last.text
        and "lossless-recall" in host.last.text
    )
    asked = call("lcm_grep", pattern="What is the vault code?") + call("lcm_describe", id="$SUM")
    host.chat(key, "look" + asked + call("lcm_expand_query", prompt="仓库在杭州哪里？"))
    found, described, answered = host.last.results[-3:]
    assert FACT in found and "Source: sum_" in described and "Cited: msg_" in answered
    host.chat(key, "read" + call("lcm_expand", id="$SUM"))
    assert FACT in host.last.results[-1]
    host.chat(key, "Remind me of the vault code?")
    assert FACT in host.last.history.rpartition('kind="recalled')[2]
    sent = [request for request in host.provider.requests[first:] if not request.is_ours]
    assert all(request.status == 200 and request.size < 32_000 and request.reply_room == 2048 for request in sent)
    assert "OpenAI/Python" in str(host.provider.summaries[-1].headers) or "litellm" in str(
        host.provider.summaries[-1].headers
    )
    assert all(
        line in host.log.read_text()
        for line in ("[LCM] Compaction triggered for session", "[LCM] Summarizing chunk of")
    )


def test_a_turn_that_outgrows_the_window_carries_on_with_its_task(host, key):
    (host.workspace / "survey.txt").write_text("".join(f"plot {n}: {filler(24)}\n" for n in range(90)))
    first = len(host.provider.requests)
    assert host.chat(key, "Survey every plot.\n@@repeat 60 survey.txt") == "job done"
    sent = [request for request in host.provider.requests[first:] if not request.is_ours]
    assert len(sent) == 61 and all("Survey every plot." in r.history and r.reply_room == 2048 for r in sent)
    assert "Model summary" in sent[-1].history and "omitted" not in sent[-1].history


@pytest.mark.parametrize("line", ["line {} of the paste\n", "第{}行的内容。\n"], ids=["english", "chinese"])
def test_pages_as_the_provider_receives_them_join_to_the_source(host, key, line):
    paste = "".join(map(line.format, range(2500))).strip()
    host.chat(key, "hello")
    host.seed(key, [user(paste, timestamp=START), assistant("got it", timestamp=START)])
    host.chat(key, "find" + call("lcm_grep", pattern=line.format(1234).strip()))
    arguments, pages = {"id": re.search(r"msg_\w+", host.last.results[-1])[0]}, []
    while arguments:
        host.chat(key, "read" + call("lcm_expand", **arguments))
        pages.append(host.last.results[-1])
        arguments = json.loads(pages[-1].partition("\nMore: lcm_expand ")[2] or "{}")
    assert len(pages) > 2 and "".join(map(unwrapped, pages)) == paste


def test_an_image_is_replayed_and_comes_back_as_an_image(host, key):
    host.chat(key, "a pixel of a walrus", attachments=[{"type": "image", "mimeType": "image/png", "content": PIXEL}])
    host.chat(key, "again")
    assert json.dumps(host.last.body).count("data:image/") == 1
    host.chat(key, "show" + call("lcm_grep", pattern="walrus", limit=1) + call("lcm_expand", id="$MSG"))
    assert "data:image/" in json.dumps(host.last.body["messages"][-3:])


def test_errors_aborts_retries_and_steering(host, key):
    assert host.chat(key, "this fails\n@@fail 400").startswith("error")
    assert_stored(host, key)
    assert host.chat(key, "retried once" + call("lcm_describe") + "\n@@fail 503 1") == "ok"
    assert host.last.history.count("retried once") == 1 and len(host.last.results) == 1
    run = host.send(key, "aborted\n@@slow 30")
    until(lambda: "aborted" in host.last.history)
    host.call("chat.abort", sessionKey=key)
    assert host.reply(run).startswith("aborted")
    run = host.send(key, "steered" + call("lcm_describe") + "\n@@slow 2")
    until(lambda: "steered" in host.last.history)
    host.send(key, "turn left", queueMode="steer")
    host.reply(run)
    until(lambda: "turn left" in host.last.history)
    assert_stored(host, key)
    host.chat(key, "finally")
    assert [host.last.history.count(text) for text in ("this fails", "aborted", "steered", "turn left", "finally")] == [
        1
    ] * 5
    assert_still_compacts(host, key)


def test_overflow_and_compact_with_instructions(host, key):
    with_history(host, key, 8)
    assert host.chat(key, "too long\n@@overflow once") == "ok"
    assert host.last.history.count("too long") == 1 and "Model summary" in host.last.history
    host.seed(
        key,
        [message | {"timestamp": START} for _ in range(30) for message in (user(filler(30)), assistant(filler(60)))],
    )
    assert "Compacted" in host.chat(key, "/compact keep the vault code")
    assert "keep the vault code" in host.provider.summaries[-1].turns[0][1]
    assert_still_compacts(host, key)
    assert not [text for role, text in host.last.turns if role == "assistant" and "Compacted" in text]


@pytest.mark.parametrize("command", ["/new", "/reset"])
def test_a_reset_clears_the_context_and_keeps_the_history(host, key, command):
    with_history(host, key)
    host.chat(key, command)
    host.chat(key, "What is the vault code?" + call("lcm_grep", pattern="vault code"))
    assert (
        host.last.history.count(FACT) == 1 and FACT in host.last.results[0] and "summary" not in host.last.turns[1][1]
    )
    assert_still_compacts(host, key)


def test_a_rewind_pays_for_nothing_and_a_rewritten_branch_is_followed(host, key):
    with_history(host, key)
    host.chat(key, "the abandoned heron")
    paid = len(host.provider.summaries)
    host.call(
        "sessions.rewind", sessionKey=key, entryId=[e for e in host.transcript(key) if e["type"] == "message"][-2]["id"]
    )
    host.chat(key, "look" + call("lcm_grep", pattern="heron") + call("lcm_grep", pattern="ZEBRA-7741"))
    assert "No matches" in host.last.results[0] and host.last.results[1].count(FACT) == 1
    assert "Model summary" in host.last.history and len(host.provider.summaries) == paid
    host.call(
        "probe.branch",
        **host.target(key),
        parentId=host.transcript(key)[1]["id"],
        message=assistant("rewritten", timestamp=START),
    )
    host.chat(key, "and so")
    assert "rewritten" in host.last.history and "summary" not in host.last.history
    assert_still_compacts(host, key)


def test_a_deleted_session_is_not_recalled(host, key):
    host.chat(key, FACT)
    host.call("sessions.delete", key=key)
    host.chat(key, "look" + call("lcm_grep", pattern="vault"))
    assert "No matches" in host.last.results[0]


@pytest.mark.parametrize("mode", ["isolated", "fork", "light"])
def test_a_sub_agent_has_the_tools_and_its_work_is_found_from_the_parent(host, key, mode):
    with_history(host, key)
    paid, first = len(host.provider.summaries), len(host.provider.requests)
    task = (
        "look"
        + call("lcm_grep", pattern="ZEBRA-[0-9]+，")
        + call("lcm_describe", id="$MSG")
        + call("lcm_expand", id="$MSG")
    )
    task += call("lcm_expand_query", prompt="vault?") + "\n@@say I counted 41 narwhals"
    host.chat(key, "delegate" + spawn(task=task, **{"lightContext": True} if mode == "light" else {"context": mode}))
    until(lambda: "background task completed" in host.last.history)
    child = [r for r in host.provider.requests[first:] if "[Subagent Context]" in r.history and not r.is_ours][-1]
    assert ('kind="summary"' in child.history) == (mode == "fork")
    assert [FACT in page for page in child.results[-4:-1]] == [mode == "fork"] * 3
    assert ("Cited: msg_" in child.results[-1]) == (mode == "fork")
    assert len([r for r in host.provider.summaries[paid:] if not r.text.startswith("Answer")]) == 0
    assert_stored(host, key)
    host.chat(
        key, "look" + call("lcm_grep", pattern='"I counted 41 narwhals"') + call("lcm_grep", pattern="ZEBRA-7741")
    )
    until(lambda: "narwhals\\" in host.last.history and len(host.last.results) >= 3)  # it may have been queued
    assert "assistant] I counted 41" in re.sub(r" \d{4}-[\d: -]+", "", host.last.results[-2])
    assert len(re.findall(r"user[\d: -]*\] The vault code", host.last.results[-1])) == 1


def test_a_switch_to_a_larger_and_back_to_a_smaller_window(host, key):
    host.chat(key, "/model mock/main")
    with_history(host, key, 60)
    assert FACT in host.last.history and "summary" not in host.last.history
    host.chat(key, "/model mock/small")
    assert host.chat(key, "smaller") == "ok" and host.last.reply_room == 2048
    small = host.last.size
    host.chat(key, "/model mock/main")
    assert host.chat(key, "larger") == "ok" and host.last.size > small


@pytest.mark.parametrize("model", ["claude/small", "gpt/small"])
def test_other_wire_formats_keep_signed_thinking_and_order(host, key, model):
    host.chat(key, f"/model {model}")
    host.chat(key, "/think low")
    with_history(host, key)
    assert host.chat(key, "look" + call("lcm_grep", pattern="vault")) == "ok"
    signatures = re.findall(r"signed\d+", json.dumps(host.last.body))
    assert host.chat(key, "next") == "ok"
    body = host.last.body
    assert signatures and re.findall(r"signed\d+", json.dumps(body))[: len(signatures)] == signatures
    assert (
        FACT in host.last.results[-1] and 'kind="summary"' in host.last.turns[1][1] and host.last.turns[1][0] == "user"
    )
    assert host.provider.summaries[-1].path == host.last.path
    if model.startswith("claude"):
        assert 1 <= json.dumps(body).count("cache_control") <= 4 and "cache_control" in json.dumps(body["messages"])


def test_chat_commands_and_the_shell_command(host, key):
    with_history(host, key)
    assert "Summaries:" in host.chat(key, "/lossless status")
    assert "FAIL" not in host.chat(key, "/lcm doctor") and "FAIL" not in host.lcm("doctor")
    assert "Backed up" in host.chat(key, "/lcm backup")
    assert "stays in the context" in host.chat(key, "/lcm focus vault code")
    host.chat(key, "hello")
    assert 'kind="brief"' in host.last.history
    host.chat(key, "/lcm unfocus")
    host.chat(key, "hello")
    assert 'kind="brief"' not in host.last.history
    assert FACT in host.run("lcm", "grep", "vault code", "--session", key)


def test_incognito_and_ignored_sessions_leave_no_byte_and_never_overflow(host):
    secret = host.call("sessions.create", incognito=True)["key"]
    host.chat(secret, "the iguana")
    host.chat(secret, "again")
    assert "the iguana" in host.last.history
    first = len(host.provider.requests)
    for _ in range(9):
        assert host.chat("agent:main:ignored", f"the iguana {filler(5000)}") == "ok"
    assert all(request.status == 200 and request.reply_room > 1000 for request in host.provider.requests[first:])
    until(lambda: any(event["type"] == "compaction" for event in host.transcript("agent:main:ignored")), 20)
    assert "iguana" not in host.lcm("export")
    assert not any(b"iguana" in path.read_bytes() for path in host.state.glob("lcm.db*"))


def test_cron_runs_and_heartbeats(host):
    key, payload = "agent:main:main", {"kind": "agentTurn", "message": "the otter's chore"}
    every = {"kind": "every", "everyMs": 86_400_000}
    job = host.call(
        "cron.add",
        name="chore",
        schedule=every,
        sessionTarget="isolated",
        wakeMode="now",
        payload=payload,
        delivery={"mode": "none"},
    )
    host.call("cron.run", id=job["id"], mode="force")
    until(lambda: "otter's chore" in host.lcm("export"))
    host.chat(key, "hello")
    host.configure({"agents": {"defaults": {"heartbeat": {"every": "2s", "target": "none"}}}})
    until(lambda: "HEARTBEAT_OK" in json.dumps(host.transcript(key)))
    host.configure({"agents": {"defaults": {"heartbeat": {"every": "0m"}}}})
    assert_stored(host, key)
    host.chat(key, "after the beat")
    asked = next(request for request in host.provider.requests if "after the beat" in request.history)
    assert "HEARTBEAT_OK" not in asked.history and "heartbeat poll" not in asked.history


def test_a_config_reload_applies_and_a_login_goes_through_the_host(host, key):
    host.chat(key, "hello")
    applied, deadline = "hot reload applied (plugins.entries.lossless-claw", time.monotonic() + 120
    while applied not in host.log.read_text():  # the host refuses a reload while a plugin is at work
        assert time.monotonic() < deadline
        entry = {
            "config": {"summaryModel": "login/main", "retiredKey": time.time()},
            "llm": {"allowModelOverride": True},
        }
        host.configure({"plugins": {"entries": {"lossless-claw": entry}}})
        with suppress(AssertionError):
            until(lambda: applied in host.log.read_text(), 15)
    with_history(host, key)
    headers = str(host.provider.summaries[-1].headers)
    assert "login-token" in headers and "Python" not in headers and "litellm" not in headers
    assert "login/main" in host.lcm("tree", key)


def test_an_idle_reset(host):
    key = "agent:main:idle"
    host.configure({"session": {"reset": {"mode": "idle", "idleMinutes": 1}}})
    time.sleep(max(4, host.idle_since + 62 - time.time()))
    host.chat(key, "back again")
    assert [event["reason"] for event in host.transcript(key) if event["type"] == "reset"] == ["idle"]
    host.configure({"session": {"reset": {"idleMinutes": 1000}}})
    assert_still_compacts(host, key)
    assert_stored(host, key)


def test_a_cli_back_end_is_recorded(host, key):
    host.restart({"agents": {"defaults": {"model": {"primary": "probe-cli/any"}}}})
    reply = host.chat(key, "the puffin")
    host.restart({"agents": {"defaults": {"model": {"primary": "mock/small"}}}})
    assert reply == "from the CLI"
    assert_stored(host, key)
    host.chat(f"{key}2", "look" + call("lcm_grep", pattern="puffin", allConversations=True))
    assert "the puffin" in host.last.results[0] and "from the CLI" in host.last.results[0]


def test_forget_then_a_fork_legacy_a_host_summary_and_a_restart(host, key):
    with_history(host, key)
    host.chat(key, "my pin is XYZZY-99" + call("lcm_grep", pattern="vault"))
    host.lcm("forget", "--matching", "xyzzy-99", "--yes")
    host.restart({"plugins": {"slots": {"contextEngine": "legacy"}}})
    host.chat(key, "said on legacy")
    host.chat(key, "/compact")
    assert any(event["type"] == "compaction" for event in host.transcript(key))
    assert "NOT selected" in host.chat(key, "/lcm") and "said on legacy" not in host.lcm("export")
    host.restart({"plugins": {"slots": {"contextEngine": "lossless-claw"}}})
    host.chat(key, "look" + call("lcm_grep", pattern="vault code"))
    assert (
        "said on legacy" in host.last.history
        and 'kind="summary"' in host.last.history
        and FACT in host.last.results[-1]
    )
    last = [event for event in host.transcript(key) if event.get("message", {}).get("role") == "user"][-1]
    fork = host.call("sessions.fork", sessionKey=key, entryId=last["id"])["sessionKey"]
    host.chat(fork, "look" + call("lcm_grep", pattern="my pin"))
    assert "XYZZY" not in host.last.text + host.lcm("export")
    assert not any(b"xyzzy" in path.read_bytes().lower() for path in host.state.glob("lcm.db"))
    host.lcm("verify")
    host.call("sessions.delete", key=key)  # its transcript has a message that we rightly lack
    host.chat(key, "hello")


def test_the_global_session_scope(tmp_path, provider):
    host = OpenClaw(tmp_path, provider, config={"session": {"scope": "global"}, "tools": {"profile": "coding"}})
    host.link()
    host.start()
    try:
        for text in (FACT, "look" + call("lcm_grep", pattern="vault code")):
            assert host.chat("global", text, agentId="main") == "ok"
        assert FACT in host.last.results[-1] and "agent:main:global" in host.lcm("sessions")
        host.chat("global", "delegate" + spawn(task="count\n@@say I counted 52 puffins"), agentId="main")
        until(lambda: "background task completed" in host.last.history)
        host.chat("global", "look" + call("lcm_grep", pattern='"I counted 52 puffins"'), agentId="main")
        until(lambda: re.search(r"msg_2_\d+ assistant", host.last.results[-1]))  # it may have been queued
    finally:
        host.stop()


def test_one_shot_runs_get_their_summaries_and_leave_no_process(tmp_path, provider):
    host = OpenClaw(tmp_path, provider)
    host.link()
    for said in (FACT + filler(5400), filler(5400), filler(5400)):
        host.run("agent", "--local", "--session-key", "agent:main:once", "--message", said)
    assert "Model summary" in host.last.history and len(exported(host, "agent:main:once")) == 6

    def alive():
        processes = subprocess.run(["ps", "-A", "-ww", "e", "-o", "args="], capture_output=True, text=True).stdout
        return [line for line in processes.splitlines() if "lossless_claw" in line and f"HOME={tmp_path}" in line]

    until(lambda: not alive(), 20, "the sidecar's end")


def test_the_oldest_host_that_installs(tmp_path, provider):
    host = OpenClaw(tmp_path, provider, OLDEST)
    host.link()
    host.start()
    try:
        key = "agent:main:main"
        host.chat(key, FACT)
        assert host.chat(key, "this fails\n@@fail 400") != "ok"
        for _ in range(8):
            assert host.chat(key, filler(3000)) == "ok"
        host.lcm("wait")
        host.chat(key, "look" + call("lcm_grep", pattern="vault code"))
        assert 'kind="summary"' in host.last.history and FACT in host.last.results[-1] and provider.summaries
        assert host.chat(key, "too long\n@@overflow old") == "ok" and host.last.history.count("too long") == 1
        (path,) = host.state.glob("agents/main/sessions/*.jsonl")
        until(lambda: exported(host, key) == messages_in(map(json.loads, path.read_text().splitlines())), 15)
        assert "own history" not in host.log.read_text()
    finally:
        host.stop()
