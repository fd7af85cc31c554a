import contextlib

import pytest


@pytest.fixture
def connect(model):
    """Makes editors. Name it after the rig, so that they are closed first."""
    from tests.frontends.acp.editor import Editor

    with contextlib.ExitStack() as stack:
        yield lambda *given, **options: stack.enter_context(contextlib.closing(Editor(*given, **options)))


@pytest.fixture(scope="module")
def kept():
    """The editor that a module's tests share, since each launch costs more than most tests do."""
    editors = []
    yield editors
    for editor in editors:
        editor.close()


@pytest.fixture
def editor(rig, kept):
    """With no session open. A test that ends it, or initializes it again, must `connect` one of its own."""
    from tests.frontends.acp.editor import Editor

    if not kept:
        kept.append(Editor(rig))
    kept[0].rig = rig
    yield kept[0]
    kept[0].reset()
