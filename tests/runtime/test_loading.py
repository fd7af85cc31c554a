import gc

from moorage.runtime.sessions import KEPT_LOADED


def test_unused_sessions_leave_memory_and_one_in_use_keeps_its_owner(in_an_engine):
    async def test(engine, create):
        in_use = await create()
        ids = [(await create()).state.id for _ in range(6 * KEPT_LOADED)]
        assert sum(engine.sessions.loaded(key) is not None for key in ids) <= 2 * KEPT_LOADED + 2
        assert await engine.sessions.open(in_use.state.id) is in_use

    gc.disable()  # as good as, in a host that allocates little
    try:
        in_an_engine(test)
    finally:
        gc.enable()
