"""A whole turn in the real gateway at 10,000 messages: on `legacy`, on this engine, and on the peer if it is given.

usage: PYTHONPATH=tests .venv/bin/python benchmarks/gateway_turns.py [PEER_FOLDER]
"""

import statistics
import sys
import tempfile
import time

from gateway import ROOT, OpenClaw
from provider import Provider
from rig import assistant, filler, user

KEY, MESSAGES, TURNS = "agent:main:long", 10_000, 25


def median_turn(plugin: object, settings: dict[str, object]) -> float:
    provider = Provider()
    provider.windows["main"] = 10**7  # the built-in engine summarises more than a window at once
    config = {"agents": {"defaults": {"model": {"primary": "mock/main"}, "compaction": {"mode": "default"}}}}
    plugins = {"load": {"paths": [str(ROOT / "tests/host/probe")]}, "slots": {"memory": "probe"}}
    with tempfile.TemporaryDirectory() as home:
        host = OpenClaw(home, provider, config=config | {"plugins": plugins})
        if plugin:
            host.link(plugin)
            host.configure({"plugins": {"entries": {"lossless-claw": settings}}})
        host.start()
        try:
            host.chat(KEY, "hello")
            for _ in range(MESSAGES // 500):
                said = [message for _ in range(250) for message in (user(filler(40)), assistant(filler(160)))]
                host.seed(KEY, [message | {"timestamp": int(time.time() * 1000)} for message in said])
            times = []
            for turn in range(5 + TURNS):
                start = time.perf_counter()
                reply = host.chat(KEY, "/compact" if turn == 1 else filler(40))
                assert reply == "ok" or turn < 5, host.log.read_text()[-3000:]
                times.append(time.perf_counter() - start)
                asked = 0
                while turn < 3 and asked < (asked := len(provider.requests)):  # the first turns take the history in
                    time.sleep(6)
                time.sleep(0.3)
            return statistics.median(times[5:]) * 1000
        finally:
            host.stop()
            provider.close()


if __name__ == "__main__":
    peer = {
        "config": {"summaryModel": "mock/main", "summaryMaxCallsPerWindow": 10**6},
        "llm": {"allowModelOverride": True},
    }
    engines = {"legacy": (None, {}), "this engine": (ROOT / "node-bridge", {})}
    engines |= {"peer": (sys.argv[1], peer)} if sys.argv[1:] else {}
    for name, engine in engines.items():
        print(f"{name}: {median_turn(*engine):,.0f} ms", flush=True)
