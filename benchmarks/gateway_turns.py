"""A whole turn in the real gateway at 10,000 messages: on `legacy`, on this engine, and on the peer if it is given.

An engine that does nothing shows what the host spends on any plugin. Each engine has a gateway, and they take turns.

usage: PYTHONPATH=tests .venv/bin/python benchmarks/gateway_turns.py [PEER_FOLDER]
"""

import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from gateway import ROOT, OpenClaw
from provider import Provider
from rig import assistant, filler, user

KEY, MESSAGES, TURNS = "agent:main:long", 10_000, 30
PEER = {"config": {"summaryModel": "mock/main", "summaryMaxCallsPerWindow": 10**6}, "llm": {"allowModelOverride": True}}


def seed(host: OpenClaw, count: int) -> None:
    for _ in range(count // 100):
        said = [message for _ in range(50) for message in (user(filler(40)), assistant(filler(160)))]
        host.seed(KEY, [message | {"timestamp": int(time.time() * 1000)} for message in said])


def settle(host: OpenClaw, *prompts: str) -> None:
    """Each prompt, and then all the summaries that it sets off."""
    for prompt in prompts:
        host.chat(KEY, prompt)
        asked = 0
        while asked < (asked := len(host.provider.requests)):
            time.sleep(6)


def prepare(stack: ExitStack, plugin: Path | None, settings: dict[str, object]) -> OpenClaw:
    provider = stack.enter_context(closing(Provider()))
    provider.windows["main"] = 10**7  # the built-in engine summarises more than a window at once
    config = {"agents": {"defaults": {"model": {"primary": "mock/main"}, "compaction": {"mode": "default"}}}}
    plugins = {"load": {"paths": [str(ROOT / "tests/host/probe")]}, "slots": {"memory": "probe"}}
    host = OpenClaw(stack.enter_context(tempfile.TemporaryDirectory()), provider, config=config | {"plugins": plugins})
    if plugin:
        host.link(plugin)
        host.configure({"plugins": {"entries": {"lossless-claw": settings}}})
    stack.callback(host.stop)
    host.start()
    host.chat(KEY, "hello")
    seed(host, MESSAGES)
    settle(host, "carry on", "/compact", "carry on")
    return host


def medians(hosts: dict[str, OpenClaw]) -> dict[str, str]:
    times: dict[str, list[float]] = {name: [] for name in hosts}
    for _ in range(5 + TURNS):
        for name, host in hosts.items():
            start = time.perf_counter()
            assert host.chat(KEY, filler(40)) == "ok", host.log.read_text()[-3000:]
            times[name].append(time.perf_counter() - start)
            time.sleep(0.4)
    return {
        name: f"{statistics.median(times[name][5:]) * 1000:,.0f} ms, {host.last.size:,} tokens"
        for name, host in hosts.items()
    }


def main() -> None:
    engines = {"`legacy`": (None, {}), "An engine that does nothing": (ROOT / "benchmarks/empty-engine", {})}
    engines |= {"This engine": (ROOT / "node-bridge", {})}
    engines |= {"The peer": (Path(sys.argv[1]), PEER)} if sys.argv[1:] else {}
    with ExitStack() as stack:
        hosts = {name: prepare(stack, *engine) for name, engine in engines.items()}
        compacted = medians(hosts)
        for host in hosts.values():
            seed(host, 300)
            settle(host, "carry on")
        later = medians(hosts)
    print("| Engine | Just after `/compact` | 300 messages later |\n|---|--:|--:|")
    print("\n".join(f"| {name} | {compacted[name]} | {later[name]} |" for name in hosts))


if __name__ == "__main__":
    main()
