"""The real bridge and a real child process, under faults."""

import json
import os
import random
import re
import subprocess
import sys

import pytest

from gateway import ROOT, node
from lossless_claw import __version__
from lossless_claw.errors import StoreError
from rig import assistant, filler, user

SCRIPT = ROOT / "tests/host/bridge.mjs"


@pytest.mark.parametrize("scenario", re.findall(r'(?m)^  async "(.+)"\(\)', SCRIPT.read_text()))
def test_the_agent_keeps_answering_through(scenario, tmp_path):
    done = subprocess.run(
        [node(), SCRIPT, scenario, sys.executable, tmp_path], capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr


def test_any_line_gets_a_json_rpc_answer_and_the_process_lives_on():
    def request(method, params=None, **more):
        return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}, **more}).encode()

    chance = random.Random(7)
    valid = request(
        "ingest", {"sessionId": "s", "lines": [[1, json.dumps({"type": "message", "message": user("hi")})]]}
    )
    mutated = [
        bytes(chance.randrange(11, 256) if chance.random() < 0.02 else byte for byte in valid) for _ in range(400)
    ]
    expected = {
        b"{nope": -32700,
        b"\xff\xfe": -32700,
        b"[" * 100_000: -32700,
        b"[]": -32600,
        b"7": -32600,
        b'{"id": 1, "method": "ping"}': -32600,
        request("unknown"): -32601,
        request("assemble", {"sessionId": 5}): -32602,
        request("assemble", [1]): -32602,
    }
    command = [sys.executable, "-m", "lossless_claw.rpc"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ) as child:

        def ask(*lines):
            child.stdin.write(b"\n".join([*lines, request("ping", id="end"), b""]))
            child.stdin.flush()
            answers = iter(
                lambda: json.loads(child.stdout.readline()), {"jsonrpc": "2.0", "result": __version__, "id": "end"}
            )
            return [answer for answer in answers if isinstance(answer, list) or "method" not in answer]

        assert "result" in ask(request("initialize", {"protocol": 1}))[0]
        for line, code in expected.items():
            assert [answer["error"]["code"] for answer in ask(line)] == [code], line[:40]
        assert ask(b'{"jsonrpc": "2.0", "method": "ping"}') == []
        batch = ask(b"[" + request("ping") + b", 1]") + ask() + ask() + ask()
        assert [sorted(answer) for answer in batch[0]] == [["id", "jsonrpc", "result"], ["error", "id", "jsonrpc"]]
        assert not [answer for line in mutated for answer in ask(line) if answer.get("error", {}).get("code") == -32603]
    assert child.returncode == 0


async def test_a_full_disk_loses_nothing_and_mends_by_itself(rig):
    chat = rig.chat()
    await chat.talk(2)
    rig.db.run(f"PRAGMA max_page_count = {rig.db.value('PRAGMA page_count')}")
    chat.write(*(assistant(filler(400)) for _ in range(200)))
    with pytest.raises(StoreError, match="disk is full"):
        await chat.sync()
    assert "disk is full" in rig.problems()
    rig.db.run("PRAGMA max_page_count = 1000000")
    await chat.talk(1)
    assert rig.problems() == ""
    rig.check()
