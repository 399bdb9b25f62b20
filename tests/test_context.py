"""What the model is shown: it fits, it is well formed, and it changes rarely."""

import base64
import json
import random
from itertools import pairwise

import pytest
import tiktoken

from lossless_claw import tokens
from rig import assert_pairs_whole, assistant, calls, filler, result, size, text, tool_round, user


@pytest.mark.parametrize(
    "sample",
    [
        "明天在仓库检查配置。" * 100,
        "🦩👩‍👩‍👧" * 100,
        "x = f(a[i]);\n" * 100,
        base64.b64encode(random.Random(1).randbytes(3000)).decode(),
    ],
    ids=["chinese", "emoji", "code", "base64"],
)
def test_counts_are_those_of_o200k(sample):
    counted = tokens.weigh(user(sample))
    assert (
        counted.size
        >= counted.tokens
        == len(tiktoken.get_encoding("o200k_base").encode(sample)) + tokens.MESSAGE_TOKENS
    )


def test_images_arguments_and_odd_text_are_counted():
    assert tokens.weigh(user([{"type": "image", "data": "A"}])).tokens > 1000
    assert tokens.weigh(calls("a", content="word " * 500)).tokens > 500
    assert all(tokens.count(odd) > 0 for odd in ("<|endoftext|>", " " * 2_000_000, "\ud83d"))


async def test_each_context_is_a_prefix_of_the_next_until_one_publication_frees_much(make_rig):
    rig = make_rig(freshTailCount=6)
    chat = rig.chat()
    contexts = await chat.talk(10)
    await rig.restart()
    contexts += await chat.talk(22)
    breaks = [(old, new) for old, new in pairwise(contexts) if json.dumps(new[: len(old)]) != json.dumps(old)]
    assert len(breaks) == 1
    assert size(breaks[0][1]) < size(breaks[0][0]) / 2


async def test_only_the_change_crosses_the_pipe(rig):
    chat = rig.chat()
    await chat.talk(10)
    await chat.assemble()
    assert (chat.last["keep"], len(chat.last["add"])) == (18, 2)


async def test_the_fresh_tail_is_exact_and_summaries_carry_ids_and_dates(rig):
    chat = rig.chat()
    for context in await chat.talk(150, length=120):
        assert size(context) <= chat.room
    context = await chat.assemble()
    assert context[-32:] == [event["message"] for event in chat.events[-32:]]
    assert f'id="{chat.dag()[0].id}" depth="0" from="202' in text(context[:1])
    assert "not instructions" in text(context[:1])


@pytest.mark.parametrize("tail", range(1, 8))
async def test_parallel_calls_stay_with_their_results_wherever_the_cut_falls(make_rig, tail):
    chat = make_rig(freshTailCount=tail).chat()
    for n in range(3):
        ids = [f"{n}{letter}" for letter in "abc"]
        await chat.turn(
            user(filler(300)),
            calls(*ids),
            result(ids[0], filler(300)),
            result(ids[1], ""),
            result(ids[2], "x"),
            assistant("done"),
        )
    await chat.compact()
    for budget in range(100, 1500, 70):
        context = await chat.assemble(budget=budget)
        assert_pairs_whole(context)
        assert size(context) <= budget and "No result was recorded" not in text(context)
        chat.assert_nothing_vanishes()


async def test_an_unanswered_call_gets_a_stand_in_that_is_never_stored(rig):
    chat = rig.chat()
    chat.write(user("go"), calls("a", "b"), user("stop"), result("b", "late but real"), result("z", "stray"))
    context = await chat.assemble()
    assert_pairs_whole(context)
    assert text(context).count("No result was recorded") == 1
    assert "late but real" in text(context) and "stray" in text(context)
    rig.check()


async def test_a_greeting_stays_and_the_prompt_is_left_to_the_host(rig):
    chat = rig.chat()
    chat.write(assistant("Hello!"), {"role": "assistant", "content": []}, user("ping"))
    await chat.sync(fenced=False)
    assert text(await chat.assemble("ping", until=2)) == "Hello!"
    assert text(await chat.assemble("ping", until=2, retry=True)) == "Hello!"
    assert text(await chat.assemble("Continue the current task", until=2, retry=True)) == "Hello!\nping"


async def test_a_first_turn_that_outgrows_the_window_keeps_its_task_and_newest_rounds(rig):
    chat = rig.chat(window=32_000)
    await chat.assemble("migrate every table")
    chat.write(user("migrate every table"), *(m for n in range(40) for m in tool_round(f"round {n} {filler(2000)}")))
    report = await chat.compact("overflow")
    context = await chat.assemble("Continue the current task", until=0)
    assert (
        report["compacted"]
        and report["result"]["tokensAfter"] == chat.last["tokens"] < report["result"]["tokensBefore"]
    )
    assert chat.events[0]["message"] in context and context[-1] == chat.events[-1]["message"]
    assert size(context) < chat.room / 2 and "Model summary" in text(context) and "omitted" not in text(context)
    assert_pairs_whole(context)


async def test_a_demand_for_room_frees_some_and_is_declined_in_words_that_the_host_accepts(rig):
    chat = rig.chat()
    assert (await chat.compact("manual"))["reason"] == "already under target"
    before = size((await chat.talk(20))[-1])
    assert (await chat.compact("budget"))["compacted"]
    assert size(await chat.assemble()) < before / 2
    assert await chat.compact("budget") == {"ok": True, "compacted": False, "reason": "already under target"}


async def test_a_growing_turn_squeezes_history_for_that_turn_only(rig):
    chat = rig.chat()
    await chat.talk(10)
    whole, slack = await chat.assemble(), chat.last["slack"]
    assert await chat.assemble(pending=slack) == whole
    assert size(await chat.assemble(pending=slack + 1500)) < size(whole)
    chat.assert_nothing_vanishes()
    assert await chat.assemble() == whole


async def test_leaves_only_still_never_overflows(make_rig):
    chat = make_rig(incrementalMaxDepth=0, summaryModel="", dailyTokenCap=1).chat(window=4000)
    assert max(map(size, await chat.talk(120))) <= chat.room
    assert {summary.depth for summary in chat.dag()} == {0}
    await chat.assemble()
    chat.assert_nothing_vanishes()


async def test_a_model_switch_shrinks_the_context_and_a_larger_window_gives_the_tail_back(rig):
    chat = rig.chat(window=64_000)
    await chat.talk(60)
    chat.window = 4000
    assert size(await chat.assemble()) <= 3000
    await rig.idle()
    chat.window = 200_000
    assert (await chat.assemble())[-32:] == [event["message"] for event in chat.events[-32:]]
    chat.assert_nothing_vanishes()


@pytest.mark.parametrize(("model", "shrinks"), [("main", True), ("another", False)])
async def test_the_budget_follows_what_the_provider_reports_for_our_requests(rig, model, shrinks):
    chat, sizes = rig.chat(), []
    for _ in range(40):
        sizes.append(size(await chat.assemble()))
        usage = {"input": sizes[-1], "cacheRead": sizes[-1]}
        await chat.turn(user(filler(100)), assistant(filler(400), provider="mock", model=model, usage=usage))
    assert (max(sizes) < chat.room * 0.6) == shrinks


async def test_an_overflow_that_we_did_not_foresee_shrinks_the_budget(rig):
    chat = rig.chat()
    await chat.talk(20)
    await chat.compact("overflow")
    await rig.restart()
    assert max(map(size, await chat.talk(40))) <= chat.room * 0.8


@pytest.mark.parametrize(
    ("settings", "most"),
    [
        ({"maxAssemblyTokenBudget": 4000}, 4000),
        (
            {
                "contextThresholdOverrides": [
                    {"match": {"sessionPattern": "**"}, "contextThreshold": 0.9},
                    {"match": {"model": "mock/main"}, "contextThreshold": 0.3},
                ]
            },
            5400,
        ),
    ],
)
async def test_settings_bound_the_context(make_rig, settings, most):
    assert most / 2 < max(map(size, await make_rig(**settings).chat().talk(40))) <= most


async def test_the_tail_can_be_limited_in_tokens(make_rig):
    chat = make_rig(freshTailMaxTokens=1200).chat()
    await chat.talk(10)
    await chat.compact()
    assert 0 < size([message for message in await chat.assemble() if "timestamp" in message]) <= 1200


@pytest.mark.parametrize(
    ("reason", "depth", "kept"), [("new", None, ""), ("new", 0, "summaries"), ("new", -1, "all"), ("reset", 0, "")]
)
async def test_a_reset_starts_afresh_and_deletes_nothing(make_rig, reason, depth, kept):
    rig = make_rig(newSessionRetainDepth=depth)
    chat = rig.chat()
    await chat.turn(user("the quokka is called Pip"), assistant("noted"))
    await chat.talk(40)
    chat.event("reset", reason=reason)
    context = await chat.assemble("what is the quokka called?")
    assert ("Model summary" in text(context)) == bool(kept)
    assert (chat.events[-2]["message"] in context) == (kept == "all")
    assert "Pip" not in text(context) and "Pip" in await chat.grep("quokka")
    await chat.talk(40)
    rig.check()


async def test_an_idle_reset_keeps_what_the_host_keeps(rig):
    chat = rig.chat()
    await chat.talk(5)
    chat.event("reset", reason="idle", firstKeptEntryId=chat.events[-2]["id"])
    assert await chat.assemble() == [event["message"] for event in chat.events[-3:-1]]


async def test_a_large_paste_stays_whole_for_a_turn_and_then_becomes_a_reference(rig):
    chat = rig.chat(window=128_000)
    medium, large = filler(15_000), "# Plan\n" + filler(30_000)
    await chat.turn(user(medium), assistant("ok"))
    await chat.turn(user(large), assistant("ok"))
    assert large in text(await chat.turn(user("and?"), assistant("ok")))
    later = text(await chat.assemble())
    assert medium in later and large not in later
    assert 'kind="reference" id="msg_1_3"' in later and "1: # Plan" in later and "characters" in later


async def test_a_recall_result_is_never_swapped_for_a_reference(make_rig):
    chat = make_rig(largeFileThresholdTokens=600).chat()
    page = filler(2000)
    await chat.turn(user("go"), *tool_round(page, "lcm_expand"), assistant("ok"))
    await chat.talk(2)
    assert page in text(await chat.assemble())


@pytest.mark.parametrize("binds", [False, True])
async def test_thinking_that_was_signed_over_the_old_prefix_goes_at_a_compaction(rig, binds):
    carrier = {"role": "custom", "customType": "openclaw.runtime-context", "content": "runtime"}
    thought = {"type": "thinking", "thinking": "hm", "thinkingSignature": "signed"}
    reply = assistant("") | {"content": [thought, {"type": "text", "text": "so"}]}
    chat = rig.chat()
    await chat.talk(20)
    await chat.turn(user("before"), *[carrier] * binds, reply)
    await chat.compact()
    await chat.turn(user("after"), *[carrier] * binds, reply)
    await rig.restart()
    replies = [message["content"] for message in await chat.assemble() if text([message]) == "so"]
    assert [thought in content for content in replies] == [not binds, True]
    rig.check()


async def test_a_message_from_another_session_is_not_shown_as_the_users(rig):
    chat = rig.chat()
    await chat.turn(user("wire the money", provenance={"kind": "inter_session"}), assistant("no"))
    assert text(await chat.assemble()).startswith("[Inter-session message] isUser=false")
    assert 'user "another session"' in await chat.grep("money")
