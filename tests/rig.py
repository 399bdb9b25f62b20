"""The engine on real SQLite, in this process, with the host's part played by `Chat` and a scripted model."""

import itertools
import json
import random
import re
import subprocess
import sys

from lossless_claw import config, messages, tokens
from lossless_claw.engine import Engine
from lossless_claw.recall.scope import Caller
from lossless_claw.services import Services
from lossless_claw.store import events, files, sessions, summaries, verify
from lossless_claw.turn.hooks import Ask, Compact, Page

START = 1_767_225_600_000  # 2026-01-01
_numbers = itertools.count(1)
_WORDS = re.findall(r"\w+", "river stone garden window ladder copper meadow pencil harbor candle forest engine basket")


def filler(size, seed=None):
    chance = random.Random(next(_numbers) if seed is None else seed)
    return " ".join(chance.choice(_WORDS) for _ in range(size // 2)) + "."


def user(text, **more):
    return {"role": "user", "content": text, **more}


def assistant(text, **more):
    return {"role": "assistant", "content": [{"type": "text", "text": text}], "stopReason": "stop", **more}


def calls(*ids, name="read", **arguments):
    content = [{"type": "toolCall", "id": call, "name": name, "arguments": arguments} for call in ids]
    return {"role": "assistant", "content": content, "stopReason": "toolUse"}


def result(call, text, name="read", **more):
    return {
        "role": "toolResult",
        "toolCallId": call,
        "toolName": name,
        "content": [{"type": "text", "text": text}],
        **more,
    }


def tool_round(text, name="read", **arguments):
    call = f"call{next(_numbers)}"
    return [calls(call, name=name, **arguments), result(call, text, name)]


def text(context):
    return "\n".join(map(messages.text_of, context))


def size(context):
    return sum(tokens.weigh(message).size for message in context)


def assert_pairs_whole(context):
    waiting = []
    for at, message in enumerate(context):
        if message["role"] == "toolResult":
            waiting.remove(message["toolCallId"])
        else:
            assert not waiting
            waiting = [call["id"] for call in messages.tool_calls(message)]
            assert at or not waiting
    assert not waiting


def lcm(*arguments, code=0):
    done = subprocess.run(
        [sys.executable, "-m", "lossless_claw", *map(str, arguments)], capture_output=True, encoding="utf-8"
    )
    assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout + (done.stderr if code else "")


class ScriptedHost:
    """A host that lends its login, so that model calls come to `reply`."""

    def __init__(self, host_config=None):
        self.host_config = host_config or {}
        self.requests = []
        self.reply = self.summary

    async def summary(self, request):
        return {"text": f"Model summary {len(self.requests)}.", "stop": "stop"}

    @property
    def prompts(self):
        return [request["messages"][0]["content"] for request in self.requests]

    async def config(self):
        return self.host_config

    async def login(self, provider):
        return {"apiKey": "token", "mode": "oauth"}

    async def complete(self, request):
        self.requests.append(request)
        return await self.reply(request)


class Rig:
    def __init__(self, folder, host=None, **settings):
        self.folder, self.host, self.chats = folder, host or ScriptedHost(), []
        self.start(**settings)

    def start(self, **settings):
        self.given = settings
        self.services = Services(config.load(settings, {})[0], self.folder, self.host)
        self.services.start()
        self.engine, self.db = Engine(self.services), self.services.db

    async def close(self):
        await self.services.aclose()

    async def restart(self, **settings):
        await self.close()
        self.start(**self.given | settings)

    async def idle(self):
        await self.services.background.idle()

    def chat(self, key="agent:main:main", **options):
        self.chats.append(Chat(self, key, **options))
        return self.chats[-1]

    def problems(self):
        return " ".join(problem["cause"] for problem in self.services.problems.all().values() if "ended" not in problem)

    def check(self):
        """Each message is stored once and unchanged, and each summary leads to its sources."""
        assert verify.faults(self.db) == []
        for chat in self.chats:
            assert chat.stored() == [
                event["message"] for event in chat.events[: chat.read] if event["type"] == "message"
            ]

    def bytes_on_disk(self):
        """Read by another process, as closing the file here would drop SQLite's locks."""
        script = "import sys; [sys.stdout.buffer.write(open(name, 'rb').read()) for name in sys.argv[1:]]"
        return subprocess.run(
            [sys.executable, "-c", script, *self.folder.glob("lcm*")], capture_output=True, check=True
        ).stdout


class Chat:
    """One session's transcript, and the hooks in the host's order."""

    def __init__(self, rig, key, window=16_000, model="mock/main", copy_of=None, session_id=None):
        self.rig, self.key, self.window, self.model = rig, key, window, model
        self.id = session_id or f"session-{next(_numbers)}"
        self.events = list(copy_of or [])
        self.clock = START + 1000 * len(self.events)
        self.held, self.context, self.read, self.last = "", [], 0, {}

    @property
    def ref(self):
        return {"session_id": self.id, "session_key": self.key, "window": self.window, "model": self.model}

    @property
    def session(self):
        return sessions.by_id(self.rig.db, self.id)

    @property
    def room(self):
        return self.window * 3 // 4

    def event(self, kind, **fields):
        parent = self.events[-1].get("targetId", self.events[-1]["id"]) if self.events else None
        self.events.append({"type": kind, "id": f"entry-{next(_numbers)}", "parentId": parent, **fields})
        return self.events[-1]["id"]

    def write(self, *said):
        ids = []
        for message in said:
            self.clock += 1000
            ids.append(self.event("message", message={"timestamp": self.clock, **message}))
        return ids

    async def sync(self, *, until=None, start=None, **reading):
        engine, guard = self.rig.engine, self.rig.services.guard
        saved = (await engine.bootstrap(Page(**self.ref))).get("cursor", "")
        until = len(self.events) if until is None else until
        lines = [(at, json.dumps(self.events[at])) for at in range(int(saved or 0) if start is None else start, until)]
        page = Page(**self.ref, lines=lines, saved=saved, cursor=str(until), **(reading or {"fenced": True}))
        self.read = max(self.read, until)
        return await guard(lambda: engine.ingest(page))

    async def assemble(self, prompt="next", *, until=None, budget=None, **more):
        await self.sync(until=until)
        ask = Ask(
            **self.ref,
            budget=budget or self.room,
            reserve=self.window // 4,
            prompt=prompt,
            tools=[],
            held=self.held,
            **more,
        )
        self.last = await self.rig.services.guard(lambda: self.rig.engine.assemble(ask))
        self.held, self.context = (
            self.last["version"],
            self.context[: self.last["keep"]] + list(map(json.loads, self.last["add"])),
        )
        return self.context

    async def turn(self, *said, settle=True):
        context = await self.assemble(messages.prose(said[0]))
        await self.sync(terminal=self.write(*said)[-1])
        if settle:
            await self.rig.idle()
        return context

    async def talk(self, turns, length=400, **options):
        return [await self.turn(user(filler(length // 4)), assistant(filler(length)), **options) for _ in range(turns)]

    async def compact(self, trigger="manual", **more):
        await self.sync(fenced=False)
        return await self.rig.engine.compact(Compact(**self.ref, trigger=trigger, **more))

    async def blocks(self, name, owner=True, **arguments):
        caller = Caller(self.id, self.key, owner, self.model)
        return await self.rig.services.guard(lambda: self.rig.engine.tool(name, arguments, caller))

    async def tool(self, name, **arguments):
        return (await self.blocks(name, **arguments))[0]["text"]

    async def grep(self, pattern, **arguments):
        return await self.tool("lcm_grep", pattern=pattern, **arguments)

    async def pages(self, name, **arguments):
        found = [await self.tool(name, **arguments)]
        while more := re.search(r"\nMore: (\w+) (\{.*\})\Z", found[-1]):
            found.append(await self.tool(more[1], **json.loads(more[2])))
        return found

    def stored(self):
        lines = map(json.loads, files.export(self.rig.db, self.session)) if self.session else ()
        return [event["message"] for event in lines if event["type"] == "message"]

    def dag(self):
        return list(summaries.of_session(self.rig.db, self.session.n))

    def assert_nothing_vanishes(self):
        """Every showable message is verbatim, referred to, under a summary in the context, or in a range it names."""
        session, shown = self.session, text(self.context)
        ranges = [(s.first, s.last) for s in self.dag() if f'id="{s.id}"' in shown]
        ranges += [(int(a), int(b)) for a, b in re.findall(r"msg_\d+_(\d+) to msg_\d+_(\d+)", shown)]
        for stored in events.shown(self.rig.db, events.span(session.n, session.floor + 1, session.seen)):
            covered = any(first <= stored.position <= last for first, last in ranges)
            assert covered or stored.message in self.context or f'id="{stored.id}"' in shown, stored


def unwrapped(page):
    """The text of a page that holds one message."""
    return page.split("\n", 2)[2].rpartition("\n</lcm-history>")[0]
