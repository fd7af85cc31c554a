import contextlib

import pytest

pytest.register_assert_rewrite("tests.acp.editor")


@pytest.fixture
def connect(model):
    """Makes editors. Name it after the rig, so that they are closed first."""
    from tests.acp.editor import Editor

    with contextlib.ExitStack() as stack:
        yield lambda *given, **options: stack.enter_context(contextlib.closing(Editor(*given, **options)))


@pytest.fixture
def editor(rig, connect):
    return connect(rig)
