"""Sub-agents, forks, rewinds and deletion."""

import asyncio

from lossless_claw.turn.hooks import Ref, Spawn
from rig import assistant, calls, size, text, user


async def parent_with_history(rig):
    parent = rig.chat()
    await parent.turn(user("the pelican is called Percy"), assistant("noted"))
    await parent.talk(60)
    return parent


async def test_an_isolated_child_starts_clean_and_its_work_is_found_from_the_parent(rig):
    parent, child = await parent_with_history(rig), rig.chat("agent:main:subagent:1")
    await rig.engine.prepare_subagent_spawn(Spawn(parent.key, child.key))
    assert await child.turn(user("count walruses"), assistant("There are 41 walruses.")) == []
    assert "Percy" not in await child.grep("pelican")
    assert await rig.engine.on_subagent_ended(child.key) == [child.id]
    await rig.engine.on_session_deleted(Ref(**child.ref))
    assert "41 walruses" in await parent.grep("walruses")


async def test_a_failed_spawn_is_rolled_back(rig):
    parent, child = await parent_with_history(rig), rig.chat("agent:main:subagent:1")
    await rig.engine.prepare_subagent_spawn(Spawn(parent.key, child.key))
    await rig.engine.rollback_subagent_spawn(child.key)
    await child.turn(user("walrus"), assistant("ok"))
    assert "No matches" in await parent.grep("walrus")


async def test_a_fork_reuses_summaries_fits_and_doubles_no_hit(rig):
    parent = await parent_with_history(rig)
    paid = len(rig.host.requests)
    child = rig.chat("agent:main:subagent:1", copy_of=parent.events)
    child.write(calls("spawn"))
    await rig.engine.prepare_subagent_spawn(Spawn(parent.key, child.key))
    context = await child.turn(user("go"), assistant("done"))
    assert "Model summary 1" in text(context) and size(context) <= child.room
    assert len(rig.host.requests) == paid
    await parent.turn(user("later: the heron"), assistant("ok"))
    for chat, wide in ((parent, False), (child, False), (child, True)):
        assert (await chat.grep("pelican", allConversations=wide)).count("Percy") == 1
    assert "No matches" in await child.grep("heron")
    rig.check()


async def test_a_rewind_reuses_summaries_and_does_not_recall_what_it_abandoned(rig):
    old = await parent_with_history(rig)
    kept = len(old.events)
    await old.turn(user("the abandoned heron"), assistant("ok"))
    await old.talk(30)
    paid, new = len(rig.host.requests), rig.chat(copy_of=old.events)
    new.event("leaf", targetId=old.events[kept - 1]["id"])
    assert "Model summary 1" in text(await new.assemble())
    assert all(summary.last <= kept for summary in new.dag()) and len(rig.host.requests) == paid
    assert (await new.grep("pelican")).count("Percy") == 1
    assert "No matches" in await new.grep("heron", allConversations=True)
    rig.check()


async def test_an_earlier_session_of_the_key_is_recalled_unless_it_was_deleted(rig):
    old, new = await parent_with_history(rig), rig.chat()
    assert await new.turn(user("hi"), assistant("hi")) == []
    assert "Percy" in await new.grep("pelican")
    await rig.engine.on_session_deleted(Ref(**old.ref))
    assert "No matches" in await new.grep("pelican", allConversations=True)
    assert "hi" in await new.grep("hi")
    rig.check()


async def test_a_fork_does_not_pay_for_what_its_parent_still_has_due(rig):
    gate = asyncio.Event()

    async def held(request):
        await gate.wait()
        return {"text": "At last."}

    rig.host.reply = held
    parent = rig.chat()
    await parent.talk(60, settle=False)
    child = rig.chat("agent:main:subagent:1", copy_of=parent.events)
    await child.assemble()
    gate.set()
    await rig.idle()
    assert all(summary.model for summary in child.dag()) and len(rig.host.requests) == len(parent.dag())


async def test_a_deleted_session_is_not_recalled_through_its_fork(rig):
    parent = await parent_with_history(rig)
    await rig.chat("agent:main:subagent:1", copy_of=parent.events).talk(1)
    await rig.engine.on_session_deleted(Ref(**parent.ref))
    new = rig.chat()
    await new.talk(1)
    assert "No matches" in await new.grep("pelican", allConversations=True)
