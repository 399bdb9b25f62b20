"""What holds for any messages, any budgets and any order of events."""

import asyncio
import json
import tempfile
from pathlib import Path

import re2
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from lossless_claw import messages, tokens, transcript
from lossless_claw.errors import InputError
from lossless_claw.recall import exact
from lossless_claw.store import events, files, index
from rig import Rig, assert_pairs_whole, assistant, calls, filler, result, size, text, user

texts = st.one_of(
    st.text(max_size=30),
    st.integers(2, 2500).map(lambda n: filler(n, n)),
    st.integers(1, 300).map(lambda n: "仓库🦩" * n),
)
ids = st.sampled_from("abc")
any_message = st.one_of(
    texts.map(user),
    texts.map(assistant),
    st.builds(lambda called, argument: calls(*called, content=argument), st.sets(ids, min_size=1).map(sorted), texts),
    st.builds(result, ids, texts),
    st.just({"role": "assistant", "content": [], "stopReason": "error"}),
)
any_json = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.text(max_size=8)
    | st.sampled_from(["message", "user", "assistant", "toolResult", "text", "toolCall", "image", "leaf", "reset"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["type", "text", "id", "name", "arguments", "media", "input", "kind"]), inner, max_size=4
        )
    ),
    max_leaves=8,
)


def with_rig(work, **options):
    async def run():
        with tempfile.TemporaryDirectory() as folder:
            rig = Rig(Path(folder), **options)
            try:
                await work(rig)
            finally:
                await rig.close()

    asyncio.run(run())


@settings(max_examples=120)
@given(st.lists(st.tuples(st.lists(any_message, max_size=12), st.integers(1, 9000)), max_size=6), st.integers(0, 40))
def test_any_context_fits_hides_nothing_and_keeps_pairs_whole(steps, tail):
    async def work(rig):
        chat = rig.chat()
        for said, budget in steps:
            chat.write(*said)
            context = await chat.assemble("", budget=budget)
            assert size(context) <= budget
            assert_pairs_whole(context)
            if budget > 100:  # the shortest note needs this much
                chat.assert_nothing_vanishes()
            assert (await chat.sync(start=0))["new"] == 0
        rig.check()

    with_rig(work, freshTailCount=tail)


@settings(max_examples=150)
@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "type": st.sampled_from(
                    ["message", "message", "leaf", "reset", "compaction", "custom_message", "session"]
                )
            },
            optional={
                **dict.fromkeys(
                    ["id", "parentId", "targetId", "timestamp", "summary", "content", "firstKeptEntryId"], any_json
                ),
                "message": st.fixed_dictionaries(
                    {"role": st.sampled_from(["user", "assistant", "toolResult", "custom"])},
                    optional=dict.fromkeys(
                        ["content", "timestamp", "usage", "toolCallId", "toolName", "__openclaw", "stopReason"],
                        any_json,
                    ),
                ),
            },
        ),
        max_size=8,
    )
)
def test_no_shape_of_event_breaks_storing_assembly_or_recall(odd):
    async def work(rig):
        chat = rig.chat()
        chat.events = odd
        await chat.assemble()
        chat.events = [*odd, {"type": "message", "id": "last", "message": user("walrus")}]
        await chat.compact()
        assert "walrus" in text(await chat.assemble()) and "walrus" in await chat.grep("walrus")
        assert "lcm-history" in await chat.tool("lcm_expand", query="walrus")
        assert all(map(json.loads, files.export(rig.db, chat.session))) and rig.problems() == ""

    with_rig(work, freshTailCount=1)


@settings(max_examples=200)
@given(st.lists(st.binary(max_size=40).filter(lambda line: not {10, 13} & set(line)), max_size=6))
def test_no_bad_line_hides_a_good_one(junk):
    good = json.dumps({"type": "message", "id": "good", "message": user("kept")}).encode()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "t.jsonl")
        path.write_bytes(b"\n".join([*junk, good, *junk]))
        read = list(transcript.read_file(path, transcript.FilePlace()))
    assert [entry.id for entry in read if not isinstance(entry, InputError)] == ["good"]


@settings(max_examples=60)
@given(st.lists(st.text("abeinst_ -A1é仓库\n", min_size=1, max_size=25), min_size=1, max_size=8), st.data())
def test_the_index_never_rules_out_a_true_match(said, data):
    async def work(rig):
        chat = rig.chat()
        chat.write(*map(user, said))
        await chat.sync()
        stored = list(events.shown(rig.db, events.span(1)))
        for _ in range(10):
            source = data.draw(st.sampled_from(said))
            start = data.draw(st.integers(0, len(source) - 1))
            pattern = exact.literal(source[start : start + data.draw(st.integers(1, 9))]) or "a"
            pattern = data.draw(st.sampled_from(["{}", "{}|zzz", "({})+x?", "{}.*", "(?:{})?b"])).format(pattern)
            found = exact.search(rig.db, pattern, [events.span(1, 1, 99)], [index.USER], 99, indexed=True)
            assert {hit.key for hit in found.hits} == {
                s.key for s in stored if re2.search(f"(?i){pattern}", messages.prose(s.message))
            }

    with_rig(work)


class Life(RuleBasedStateMachine):
    """Turns, aborts, resets, forks, restarts, model failures and budget changes, in any order."""

    def __init__(self):
        super().__init__()
        self.folder, self.runner = tempfile.TemporaryDirectory(), asyncio.Runner()
        self.run = self.runner.run

        async def start():
            return Rig(Path(self.folder.name), freshTailCount=8)

        self.rig = self.run(start())
        self.chat, self.before, self.turns = self.rig.chat(window=4000), None, 0

    def teardown(self):
        self.rig.check()
        self.run(self.rig.close())
        self.runner.close()
        self.folder.cleanup()

    @rule(turns=st.integers(1, 8), length=st.integers(8, 500))
    def talk(self, turns, length):
        self.run(self.chat.talk(turns, length))

    @rule(said=st.lists(any_message, max_size=5))
    def abort(self, said):
        self.chat.write(user("interrupted"), *said)
        self.before = None  # a late result or a large message may rearrange the end

    @rule(reason=st.sampled_from(["new", "reset"]))
    def reset(self, reason):
        self.chat.event("reset", reason=reason)
        assert self.run(self.chat.assemble("")) == []

    @rule(rewind=st.booleans(), share=st.floats(0, 1))
    def fork(self, rewind, share):
        old = self.chat
        key = old.key if rewind else f"agent:main:subagent:{len(self.rig.chats)}"
        self.chat = self.rig.chat(key, window=old.window, copy_of=old.events[: int(len(old.events) * share)])
        self.before = None

    @rule()
    def restart(self):
        self.run(self.rig.restart())

    @rule(trigger=st.sampled_from(["manual", "overflow", "budget"]))
    def compact(self, trigger):
        assert self.run(self.chat.compact(trigger))["ok"]

    @rule(works=st.booleans())
    def model(self, works):
        async def down(request):
            return {"error": "down", "status": 503}

        self.rig.host.reply = self.rig.host.summary if works else down

    @rule(window=st.sampled_from([2000, 4000, 16_000]))
    def switch_model(self, window):
        self.chat.window, self.before = window, None

    @invariant()
    def the_context_is_sound_and_changes_only_at_a_publication(self):
        context = self.run(self.chat.assemble(""))
        assert size(context) <= self.chat.room
        assert_pairs_whole(context)
        self.chat.assert_nothing_vanishes()
        plain = all(tokens.weigh(event.get("message", {})).size <= 600 for event in self.chat.events[-20:])
        if self.before and self.before[0] == self.chat.last["epoch"] and plain:
            assert context[: len(self.before[1])] == self.before[1]
        self.before = self.chat.last["epoch"], context


TestLife = Life.TestCase
TestLife.settings = settings(max_examples=40, stateful_step_count=25)
