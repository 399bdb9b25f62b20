"""What the summariser reads, what it may cost, and what happens when it fails."""

import asyncio
import base64
import random

import pytest

from lossless_claw import tokens
from lossless_claw.models.failures import Failure, ModelError
from lossless_claw.operate import status
from lossless_claw.store import ledger
from provider import TOO_LONG, Reply
from rig import ScriptedHost, assistant, filler, result, size, text, tool_round, user

MODELS = {"providers": {"mock": {"models": [{"id": "main"}, {"id": "cheap"}, {"id": "tiny", "contextWindow": 4000}]}}}


def answering(**reply):
    async def answer(request):
        return reply

    return answer


async def test_a_session_far_from_the_threshold_makes_no_call(rig):
    await rig.chat().talk(12)
    assert rig.host.requests == []


async def test_the_dag_condenses_to_depth_and_nothing_is_summarised_twice(make_rig):
    rig = make_rig()
    rig.host.reply = lambda request: answering(text=filler(60), stop="stop")(request)
    chat = rig.chat(window=4000)
    await chat.talk(200)
    written = [summary for summary in chat.dag() if summary.model == "mock/main"]
    assert max(summary.depth for summary in written) >= 2
    assert len(rig.host.prompts) == len(set(rig.host.prompts)) == len(written)
    assert len({request["systemPrompt"][:40] for request in rig.host.requests}) == 3
    rig.check()


async def test_the_summariser_reads_all_that_was_said_and_little_else(make_rig):
    rig = make_rig(customInstructions="Keep prices.", freshTailCount=1)
    chat = rig.chat(window=128_000)
    long, blob = filler(3000), base64.b64encode(random.Random(1).randbytes(3000)).decode()
    log = (
        "first line\n"
        + "same line\n" * 500
        + "".join(f"step {n}\n" for n in range(900)).replace("step 450", "Error: disk on fire")
        + "last line"
    )
    thinking = {
        "role": "assistant",
        "content": [{"type": "thinking", "thinking": "private thought"}, {"type": "text", "text": "ok"}],
    }
    await chat.turn(user(f"I want tea. {long}", __openclaw={"senderName": "Ana"}), *tool_round(log), thinking)
    await chat.turn(
        user(f"<relevant-memories>injected</relevant-memories>I want coffee {blob}", __openclaw={"senderName": "Bo"}),
        assistant("ok"),
    )
    await chat.compact(instructions="Keep drinks.")
    prompt, system = rig.host.prompts[0], rig.host.requests[0]["systemPrompt"]
    assert all(
        kept in prompt for kept in (long, '"Ana"', '"Bo"', "first line", "disk on fire", "last line", "2026-01-0")
    )
    assert not any(dropped in prompt for dropped in ("private thought", "injected", blob[:50], "step 400"))
    assert prompt.count("same line") == 1
    assert "Keep prices." in system and "Keep drinks." in system
    assert '"Ana"' in await chat.grep("who wants tea?")


async def test_summaries_end_with_exact_pointers_and_edited_files_survive_condensing(rig):
    chat = rig.chat(window=16_000)
    await chat.turn(
        user("Look at parseInvoice and https://example.org/spec"),
        *tool_round("ok", "edit", path="src/billing/invoice.ts"),
        *tool_round("ok", "exec", command="make check"),
        result("x", "TypeError: no total", isError=True),
    )
    await chat.talk(40)
    leaf = chat.dag()[0].text
    assert leaf.startswith("Model summary")
    assert all(
        name in chat.dag()[0].pointers
        for name in ("parseInvoice", "https://example.org/spec", "make check", "TypeError: no total")
    )
    assert "edited: src/billing/invoice.ts" in leaf and "TypeError: no total" in leaf
    await chat.talk(300)
    context = await chat.assemble()
    assert 'depth="0"' not in text(context[:1]) and "src/billing/invoice.ts" in text(context[:1])


async def test_a_chunk_is_fitted_to_a_small_summary_model(make_rig):
    rig = make_rig(host=ScriptedHost({"models": MODELS}), summaryModel="mock/tiny", freshTailCount=1)
    chat = rig.chat(window=128_000)
    await chat.turn(user(" ".join(f"fact{n}" for n in range(4000))), assistant("ok"))
    await chat.compact()
    for request in rig.host.requests:
        assert tokens.count(request["systemPrompt"] + request["messages"][0]["content"]) + request["maxTokens"] <= 4000
    assert "fact0 " in rig.host.prompts[0] and "fact3999" in rig.host.prompts[-1]


async def hang(request):
    await asyncio.Event().wait()


async def echo(request):
    return {"text": request["messages"][0]["content"], "stop": "stop"}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (hang, "timed out"),
        (answering(error="slow down", status=429), "rate limited"),
        (answering(error="no", status=401), "refused access"),
        (answering(error="invalid API key, 401", status=503), "unavailable"),
        (answering(error="no", status=404), "Known names: mock/main"),
        (answering(text=" ", stop="stop"), "empty"),
        (answering(text="<think>let me see</think>", stop="stop"), "only reasoning"),
        (answering(text="Half a sum", stop="length"), "cut off"),
        (echo, "no shorter"),
        (lambda request: answering(text=request["systemPrompt"][:300])(request), "repeated its instructions"),
    ],
)
async def test_a_failing_model_leaves_stand_ins_that_are_replaced_when_it_is_back(make_rig, fault, cause):
    rig = make_rig(host=ScriptedHost({"models": MODELS}), summaryTimeoutMs=5)
    rig.host.reply = fault
    chat = rig.chat(window=8000)
    await chat.turn(user("Always answer in French."), assistant("Bien."))
    contexts = await chat.talk(80)
    assert max(map(size, contexts)) <= chat.room
    assert "without a model" in text(contexts[-1]) and "Always answer in French." in text(contexts[-1])
    assert cause in status.render(status.collect(rig.db, {}), rig.services.settings)
    assert len(rig.host.requests) < 80
    assert any(summary.depth for summary in chat.dag())
    rig.host.reply = rig.host.summary
    assert "without a model" not in text((await chat.talk(30))[-1])
    assert all(summary.model for summary in chat.dag()) and rig.problems() == ""


async def test_the_model_is_tried_again_with_no_further_turn(rig):
    rig.host.reply = answering(error="down", status=503)
    chat = rig.chat()
    await chat.talk(19)
    assert chat.dag() and not any(summary.model for summary in chat.dag())
    rig.host.reply = rig.host.summary
    async with asyncio.timeout(30):
        while not all(summary.model for summary in chat.dag()):
            await asyncio.sleep(0.05)


async def test_retry_after_is_honoured(rig):
    rig.host.reply = answering(error="later", status=429, retryAfter="3600")
    await rig.chat().talk(80)
    assert 0 < len(rig.host.requests) <= 4


async def test_no_turn_waits_for_a_model_that_never_answers(rig):
    rig.host.reply = hang
    chat = rig.chat()
    assert max(map(size, await chat.talk(80, settle=False))) <= chat.room
    assert len(rig.host.requests) == 4
    await chat.assemble()
    chat.assert_nothing_vanishes()


async def test_quoting_our_own_markers_flags_nothing(rig):
    chat = rig.chat()
    await chat.turn(user('made="extracts, without a model" [LCM fallback summary'), assistant("401"))
    await chat.talk(40)
    assert len(rig.host.requests) == len(chat.dag())


async def test_short_turns_on_a_full_tail_repeat_no_call(rig):
    chat = rig.chat(window=8000)
    await chat.talk(3, length=2500)
    await chat.talk(20, length=8)
    assert len(rig.host.prompts) == len(set(rig.host.prompts)) == len(chat.dag())


@pytest.mark.parametrize(
    ("settings", "defaults", "chosen"),
    [
        ({}, {"model": {"primary": "cloud/big"}}, "mock/main"),
        ({}, {"compaction": {"model": "mock/cheap"}}, "mock/cheap"),
        (
            {"summaryModel": "Thrifty"},
            {"compaction": {"model": "mock/tiny"}, "models": {"mock/cheap": {"alias": "thrifty"}}},
            "mock/cheap",
        ),
        ({"summaryModel": "cheap", "summaryProvider": "mock"}, {}, "mock/cheap"),
    ],
)
async def test_the_model_is_chosen_in_order(make_rig, settings, defaults, chosen):
    rig = make_rig(host=ScriptedHost({"models": MODELS, "agents": {"defaults": defaults}}), **settings)
    await rig.chat().talk(25)
    assert {request["model"] for request in rig.host.requests} == {chosen}


@pytest.mark.parametrize(
    ("name", "cause"), [("mock/typo", "Known names: mock/main, mock/cheap"), ("mock/cheap", "allowedModels")]
)
async def test_no_other_model_is_tried_when_the_chosen_one_cannot_be_called(make_rig, name, cause):
    policy = {"entries": {"lossless-claw": {"llm": {"allowedModels": ["mock/main"]}}}}
    rig = make_rig(host=ScriptedHost({"models": MODELS, "plugins": policy}), summaryModel=name)
    await rig.chat().talk(25)
    assert rig.host.requests == [] and cause in rig.problems()


async def test_a_listed_fallback_is_tried(make_rig):
    rig = make_rig(fallbackProviders=[{"provider": "spare", "model": "one"}])
    rig.host.reply = lambda r: answering(**({"text": "Spare."} if r["model"] == "spare/one" else {"error": "down"}))(r)
    chat = rig.chat()
    await chat.talk(25)
    assert {summary.model for summary in chat.dag()} == {"spare/one"}


async def test_a_huge_backlog_is_summarised_newest_first_within_the_daily_cap(make_rig):
    rig = make_rig(dailyTokenCap=100_000)
    chat = rig.chat()
    chat.write(*(message for _ in range(600) for message in (user(filler(100)), assistant(filler(400)))))
    await chat.talk(1)
    leaves = [summary for summary in chat.dag() if summary.depth == 0]
    assert leaves[-1].model and not leaves[0].model
    assert 50_000 <= ledger.spend(rig.db, today=True)["input"] < 70_000
    assert "dailyTokenCap" in rig.problems()


async def test_two_processes_never_pay_for_the_same_summary(make_rig):
    async def slow(request):
        await asyncio.sleep(0.01)
        return {"text": "Paid for."}

    host = ScriptedHost()
    host.reply = slow
    one, two = make_rig(host=host), make_rig(host=host)
    chat = one.chat()
    for _ in range(60):
        chat.rig = two if chat.rig is one else one
        await chat.talk(1, settle=False)
    await asyncio.gather(one.idle(), two.idle())
    assert len(host.requests) == sum(summary.model == "mock/main" for summary in chat.dag()) > 3
    one.check()


class KeyHost(ScriptedHost):
    async def login(self, provider):
        return {"apiKey": f"key-for-{provider}", "mode": "api-key"}


async def test_litellm_reaches_each_kind_of_provider_with_the_hosts_key(make_rig, provider):
    apis = {"a": ("anthropic-messages", ""), "o": ("openai-completions", "/v1"), "r": ("openai-responses", "/v1")}
    apis |= {"g": ("google-generative-ai", "/v1beta"), "l": ("ollama", ""), "openrouter": (None, "/api/v1")}
    model = {"id": "m", "cost": {"input": 1, "output": 5}}
    providers = {
        name: {"api": api, "baseUrl": provider.url + path, "models": [model]} for name, (api, path) in apis.items()
    }
    rig = make_rig(host=KeyHost({"models": {"providers": providers}}))
    for name in apis:
        chat = rig.chat(f"agent:main:{name}", model=f"{name}/m")
        await chat.talk(25)
        assert {summary.model for summary in chat.dag()} == {f"{name}/m"}, rig.problems()
        assert f"key-for-{name}" in f"{provider.requests[-1].headers} {provider.requests[-1].path}"
    assert ledger.spend(rig.db, today=True)["cost"] > 0
    assert {request.body["store"] for request in provider.requests if "/responses" in request.path} == {False}

    route = (await rig.services.models.routes("summary", "o/m"))[0]
    faults = {
        Failure.RATE_LIMITED: Reply("key-for-o", status=429, headers=(("retry-after", "77"),)),
        Failure.REFUSED: Reply("bad key-for-o", status=401),
        Failure.TOO_LONG: Reply(TOO_LONG, status=400),
        Failure.REJECTED: Reply("They began to", stop="content_filter"),
    }
    for kind, reply in faults.items():
        provider.summarise = lambda _, reply=reply: reply
        with pytest.raises(ModelError) as failed:
            await rig.services.models.complete(route, "summary", "Merge these", "text", 100)
        assert (failed.value.kind, failed.value.retry_after) == (kind, 77 * bool(reply.headers))
    assert b"key-for" not in rig.bytes_on_disk()


async def test_a_providers_transport_settings_are_kept(make_rig):
    providers = {
        "bearer": {"api": "anthropic-messages", "baseUrl": "http://127.0.0.1:1/v1", "authHeader": True},
        "proxied": {"baseUrl": "http://127.0.0.1:1", "request": {"proxy": {"mode": "env-proxy"}}},
    }
    models = make_rig(host=KeyHost({"models": {"providers": providers}})).services.models
    (bearer,), (proxied,) = [await models.routes("summary", f"{name}/m") for name in providers]
    assert bearer.litellm["extra_headers"] == {"Authorization": "Bearer key-for-bearer"}
    assert proxied.litellm is None  # only the host can call it


async def test_the_parts_of_a_summary_are_paid_for_once_however_often_the_last_fails(make_rig):
    async def fails_on_the_last(request):
        return {"text": "Part.", "stop": "length" if "fact3999" in request["messages"][0]["content"] else "stop"}

    rig = make_rig(host=ScriptedHost({"models": MODELS}), summaryModel="mock/tiny", freshTailCount=1)
    rig.host.reply = fails_on_the_last
    chat = rig.chat(window=128_000)
    await chat.turn(user(" ".join(f"fact{n}" for n in range(4000))), assistant("ok"))
    await chat.compact()
    async with asyncio.timeout(30):
        while rig.host.prompts.count(rig.host.prompts[-1]) < 2:
            await asyncio.sleep(0.05)
    assert rig.host.prompts.count(rig.host.prompts[0]) == 1


async def test_summaries_go_on_when_new_stops_keeping_everything(make_rig):
    rig = make_rig(newSessionRetainDepth=-1)
    chat = rig.chat()
    await chat.talk(3)
    chat.event("reset", reason="new")
    await chat.talk(30)
    await rig.restart(newSessionRetainDepth=None)
    assert "Model summary" in text((await chat.talk(30))[-1]) and rig.problems() == ""
    rig.check()
