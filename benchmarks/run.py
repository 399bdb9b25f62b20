"""Time the hooks, the tools and the commands, beside the TypeScript plugin if its entry file is given.

usage: .venv/bin/python benchmarks/run.py [PEER/dist/index.js] [--sizes N…] [--kinds K…] [--seed N]
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import closing
from pathlib import Path

from lossless_claw import tokens
from lossless_claw.store.database import Database

ROOT = Path(__file__).resolve().parents[1]
OURS = ROOT / "node-bridge/index.ts"
LCM = [sys.executable, "-m", "lossless_claw"]
PEER_UP_TO = 50_000
ROWS = {
    "turnPlain": "Turn, `autoRecall` off, ms",
    "turn": "Turn, ms",
    "p99Summarising": "p99 beside summarising, ms",
    "p99Importing": "p99 beside an import, ms",
    "p99Embedding": "p99 beside embedding, ms",
    "p99Searching": "p99 beside searching, ms",
    "longestBlock": "Longest block of the host, ms",
    "grepCommon": "`lcm_grep` two common words, ms",
    "grepWords": "`lcm_grep` two rarer words, ms",
    "grepRegex": "`lcm_grep` regex, ms",
    "grepQuestion": "`lcm_grep` question, ms",
    "oldFacts": "Old facts of 40: asked, unasked",
    "recentFacts": "Recent facts of 40: asked, unasked",
    "describe": "`lcm_describe`, ms",
    "expand": "`lcm_expand`, ms",
    "expandQuery": "`lcm_expand_query`, ms",
    "importRate": "Import, messages a second",
    "disk": "Disk per byte of text",
    "memory": "Memory, MB",
    "start": "Start to first context, ms",
}


def write_vocabulary(path: Path) -> None:
    """o200k lists its tokens roughly by frequency."""
    found = [tokens.encoding().decode([n]) for n in range(199_000)]
    english = [word[1:] for word in found if re.fullmatch(" [a-z]{4,}", word)]
    common = re.findall(r"\w+", "the of and to a in is that it for was on with as I you we be this not")
    chinese = [word for word in found if re.fullmatch("[\u4e00-\u9fff]{1,3}", word)]
    path.write_text(json.dumps({"english": common + english, "chinese": chinese}))


def time_commands(state: Path, ids: dict[str, str]) -> dict[str, float]:
    """With no host here, `doctor` finds faults, and `setup` only prints."""
    commands = [
        ["status"],
        ["sessions"],
        ["tree"],
        ["grep", ids["word"]],
        ["describe", ids["summary"]],
        ["expand", ids["summary"], "--tokens", "12000"],
        ["wait"],
        ["doctor"],
        ["setup", "--print-plugin-path"],
        ["replay"],
        ["resummarize"],
        ["export"],
        ["import", str(state / "export.out"), "--db", str(state / "imported.db")],
        ["verify"],
        ["backup", str(state / "copy.db")],
        ["restore", str(state / "copy.db")],
        ["forget", "--matching", "no such text", "--yes"],
        ["prune", "--older-than", "1d", "--yes"],
    ]
    env = os.environ | {"OPENCLAW_STATE_DIR": str(state)}
    figures = {"`lcm browse`, s": time_viewer(env)}
    for command in commands:
        with (state / f"{command[0]}.out").open("wb") as output:
            start = time.perf_counter()
            subprocess.run(
                [*LCM, *command], stdout=output, stderr=subprocess.PIPE, env=env, check=command != ["doctor"]
            )
        figures[f"`lcm {command[0]}`, s"] = time.perf_counter() - start
    return figures


def time_viewer(env: dict[str, str]) -> float:
    """Until its first plot is on the terminal."""
    ours, theirs = os.openpty()
    start, shown = time.perf_counter(), b""
    with subprocess.Popen([*LCM, "browse"], stdin=theirs, stdout=theirs, stderr=theirs, env=env) as viewer:
        os.close(theirs)
        while b"turns" not in shown:
            shown += os.read(ours, 65_536)
        seconds = time.perf_counter() - start
        viewer.kill()
    os.close(ours)
    return seconds


def run_script(name: str, folder: str, **job: object) -> str:
    (state := Path(folder, "state")).mkdir()
    write_vocabulary(vocabulary := Path(folder, "words.json"))
    job |= {"state": state, "vocabulary": vocabulary, "python": sys.executable}
    node = ["node", "--no-warnings", "--expose-gc", "--max-old-space-size=8000", str(ROOT / "benchmarks" / name)]
    return subprocess.run([*node, json.dumps(job, default=str)], stdout=subprocess.PIPE, check=True, text=True).stdout


def measure(entry: Path, kind: str, size: int, seed: int, commands: bool) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        job = {
            "entry": entry,
            "isPeer": entry != OURS,
            "size": size,
            "seed": seed,
            "kind": kind,
            "short": kind == "short",
        }
        figures = json.loads(run_script("measure.mjs", folder, **job).splitlines()[-1])
        ids = figures.pop("ids", None)
        figures |= time_commands(Path(folder, "state-copy"), ids) if ids and commands else {}
    print(json.dumps(job | figures, default=str), file=sys.stderr)  # a table comes only when all its columns are in
    return dict(figures)


def floor() -> str:
    """What no turn can do without: two round trips on the pipe, one commit, and counting what was said."""
    said, command = (ROOT / "README.md").read_text("utf-8")[:800], [sys.executable, "-m", "lossless_claw.rpc"]
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Database(Path(folder, "lcm.db"), create=True)) as db,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=1, text=True) as child,
    ):

        def ping() -> None:
            print('{"jsonrpc": "2.0", "id": 1, "method": "ping"}', file=child.stdin)
            child.stdout.readline()

        parts = {"two round trips": lambda: (ping(), ping()), "a commit": lambda: db.remember("x", [said, time.time()])}
        parts |= {"counting 800 characters": lambda: tokens.count(said)}
        medians = {name: statistics.median(timeit.repeat(work, number=1, repeat=500)) for name, work in parts.items()}
    return ", ".join(f"{name} {seconds * 1000:.2f} ms" for name, seconds in medians.items())


def cell(value: object) -> str:
    return (
        f"{value:,.{0 if value >= 100 else 1 if value >= 3 else 2}f}" if isinstance(value, int | float) else str(value)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", nargs="?", type=Path)
    parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 10_000, 50_000, 100_000, 1_000_000])
    parser.add_argument("--kinds", nargs="+", default=["english", "chinese", "tools", "short"])
    parser.add_argument("--seed", type=int, default=int(time.time()) % 100_000)
    parser.add_argument("--soak", action="store_true", help="run the soak test instead")
    options = parser.parse_args()
    if options.soak:
        with tempfile.TemporaryDirectory() as folder:
            print(run_script("soak.mjs", folder, entry=OURS, seed=options.seed))
        return
    print(f"Seed {options.seed}. The peer's figures are in brackets. A turn's floor: {floor()}.")
    for kind in options.kinds:
        columns = []
        for size in options.sizes:
            ours = measure(OURS, kind, size, options.seed, commands=kind == "english")
            compared = options.peer and size <= PEER_UP_TO
            columns.append((ours, measure(options.peer.resolve(), kind, size, options.seed, False) if compared else {}))
        print(f"\n| {kind} | {' | '.join(f'{size:,}' for size in options.sizes)} |\n|---{'|--:' * len(columns)}|")
        for key in [*ROWS, *(key for key in columns[0][0] if key not in ROWS)]:
            cells = [
                cell(ours.get(key, "")) + (f" ({cell(peer[key])})" if key in peer else "") for ours, peer in columns
            ]
            if any(cells):
                print(f"| {ROWS.get(key, key)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
