import asyncio
import subprocess
import sys
import threading

import pytest

from moorage import protocol as p
from moorage.client import BlockingClient, Client, MoorageError
from moorage.testing import Reply
from tests.rig import bash, refusal, steps


def test_many_turns_run_at_once_on_one_connection(rig):
    rig.model.play(lambda request: request.prompts[0].upper())

    async def ask(client, text):
        session = await client.call(p.SessionCreate(cwd=str(rig.workspace)))
        await client.call(p.TurnStart(session_id=session.id, text=text))
        await client.call(p.TurnQuery(session_id=session.id, wait=True))
        return [e.text async for e in client.transcript(session.id) if isinstance(e, p.AssistantMessage)]

    async def main():
        async with Client(rig.root) as client:
            return await asyncio.gather(*(ask(client, f"job {n}") for n in range(50)))

    assert asyncio.run(main()) == [[f"JOB {n}"] for n in range(50)]


def test_follow_yields_every_event_once_across_kills_and_restarts(own):
    session = own.start(steps(*(bash(f"sleep 0.05; echo {n}") for n in range(6)), "Done."))
    upsets = [own.kill_host, lambda: own.cli("host", "restart"), own.kill_host]

    async def main():
        seen = []
        async with Client(own.root) as client:
            async for item in client.follow(session):
                seen += [] if isinstance(item, p.Delta) else [item]
                if isinstance(item, p.ToolDispatched) and upsets:
                    upsets.pop()()
                if isinstance(item, p.TurnEnded):
                    break
        return seen

    assert asyncio.run(main()) == own.events()
    assert not upsets


def test_following_a_session_that_is_deleted_fails(rig):
    items = rig.client.follow(session := rig.session())
    next(items)
    rig.client.call(p.SessionDelete(session_id=session))
    assert refusal(lambda: next(items)).code == "not_found"


def test_closing_a_client_ends_its_waits(rig):
    session = rig.session()

    async def main():
        async with Client(rig.root) as client:
            items = client.follow(session)
            await anext(items)
            waiting = asyncio.ensure_future(anext(items))
        with pytest.raises(MoorageError, match="closed"):
            await waiting

    asyncio.run(main())


def test_a_client_that_may_not_start_a_host_says_that_there_is_none(own):
    assert refusal(lambda: BlockingClient(own.root, start=False).call(p.SessionList())).code == "host_not_running"


def test_the_command_line_starts_without_heavy_imports():
    program = "import sys, moorage.frontends.cli.program, moorage.frontends.cli.run; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"asyncio", "aiohttp", "apsw", "rich", "PIL", "importlib.metadata"} & set(loaded)


def test_a_large_call_goes_through_while_a_follow_has_a_backlog(rig):
    rig.start([Reply(stall=threading.Event())])
    next(backlog := rig.client.follow(rig.sessions[-1]))
    for _ in range(4):
        rig.send("x" * 2_000_000)
    assert next(backlog).seq == 2
