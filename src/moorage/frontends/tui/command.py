"""`moorage [PROMPT]` and `moorage resume [SESSION]`."""

import contextlib
import gc
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING

from moorage import protocol as p
from moorage.client import BlockingClient, MoorageError
from moorage.core.text import clean
from moorage.frontends.common.commands import ModelArgs, SessionArgs, WorkspaceArgs, command, flag, option, words
from moorage.frontends.common.inputs import absolute, remote_url, session_to_continue
from moorage.frontends.common.output import note, say
from moorage.frontends.tui import terminal
from moorage.frontends.tui.spec import SessionSpec

if TYPE_CHECKING:
    from moorage.frontends.tui.app import TerminalApp

_REMOTE = "use another machine's gateway, after `moorage connect`"
_KEEP_TITLE, _RESTORE_TITLE = "\x1b[22;2t", "\x1b[23;2t"


class StartArgs(ModelArgs, WorkspaceArgs):
    prompt = words("PROMPT", "a first message, in quotes", "*")
    continue_ = flag("open this folder's latest session", short="-c")
    worktree = flag("work in a new git worktree, and leave your checkout untouched")
    remote = option("URL", _REMOTE)


@command()
def start(args: StartArgs) -> None:
    """Open the terminal UI."""
    prompt, url = clean(" ".join(args.prompt)).strip(), remote_url(args.remote)
    if args.continue_:
        if args.model or args.mode or args.engine or args.add_dir or args.worktree:
            raise MoorageError("usage", "A session keeps its settings. Change them inside it, with /model and /mode.")
        return _open(lambda client: _found(client, None, args.cwd), url, prompt)
    if url and not (args.cwd or "").startswith("/"):
        raise MoorageError("usage", f"Name the folder on {url} to work in, as in -C /srv/project.")
    cwd, *add_dirs = (folder if url else _local_folder(folder) for folder in (args.cwd or ".", *args.add_dir))
    spec = SessionSpec(
        cwd=cwd,
        model=args.model or "",
        mode=args.mode,
        engine=args.engine,
        add_dirs=tuple(add_dirs),
        wants_worktree=args.worktree,
    )
    return _open(lambda _: spec, url, prompt)


class ResumeArgs(SessionArgs):
    cwd = option("DIR", "take this folder's latest session", short="-C")
    remote = option("URL", _REMOTE)


@command("moorage resume  # this folder's latest session", "moorage resume 3f2a")
def resume(args: ResumeArgs) -> None:
    """Open a session in the terminal UI."""
    _open(lambda client: _found(client, args.session, args.cwd), remote_url(args.remote), "")


def _local_folder(written: str | None) -> str:
    if not os.path.isdir(folder := os.path.realpath(absolute(written))) or clean(folder) != folder:  # noqa: PTH112
        raise MoorageError("usage", f"There is no folder {folder}, or its path is not UTF-8.")
    return folder


def _found(client: BlockingClient, name: str | None, cwd: str | None) -> SessionSpec:
    return SessionSpec.from_info(client.call(p.SessionFind(session_id=session_to_continue(client, name, cwd))))


def _open(find: Callable[[BlockingClient], SessionSpec], url: str | None, prompt: str) -> None:
    if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr)):
        raise MoorageError("usage", 'The terminal UI needs a terminal. In a script, use `moorage run "…"`.')
    if os.environ.get("TERM") == "dumb":
        raise MoorageError("usage", 'The terminal UI cannot be drawn with TERM=dumb. Use `moorage run "…"`.')
    probe = terminal.TerminalProbe()
    found: Future[SessionSpec] = Future()
    threading.Thread(target=_reach_host, args=(find, url, found), daemon=True).start()
    try:
        gc.disable()  # imports make many objects and no garbage
        from moorage.frontends.tui.app import TerminalApp
        from moorage.frontends.tui.host import HostWatcher
        from moorage.frontends.tui.text.palette import Palette
    finally:
        gc.freeze()
        gc.enable()
        probe.finish()
    palette = Palette(probe.background, colours=terminal.colours())
    app = TerminalApp(HostWatcher(os.environ, url), found.result(), palette, prompt=prompt, typed=probe.typed)
    print(_KEEP_TITLE, end="", flush=True)
    app.run()
    print(_RESTORE_TITLE, end="", flush=True)
    _report_exit(app)


def _reach_host(find: Callable[[BlockingClient], SessionSpec], url: str | None, found: Future[SessionSpec]) -> None:
    """A host that has to be started does so while Textual loads. A new session need not wait for it."""
    try:
        with BlockingClient(url, surface="tui") as client:
            found.set_result(find(client))
            client.call(p.HostStatus())
    except Exception as error:
        if not found.done():
            found.set_exception(error)


def _report_exit(app: "TerminalApp") -> None:
    session = app.chat.session
    if session_id := session.spec.id:
        rows = (row for panel in session.view.panels if not panel.is_plan for row in panel.rows)
        is_busy = session.status.is_working or any(row.state == "active" for row in rows)
        state = "It is waiting for you. " if session.view.prompts else "The work goes on. " if is_busy else ""
        remote = f" --remote {app.host.url}" if app.host.url else ""
        say(f"{state}Come back with: moorage resume {session_id}{remote}")
    if isinstance(app.fault, MoorageError):
        raise app.fault
    if app.fault:
        import traceback

        with contextlib.suppress(OSError), (log := app.host.root.logs / "terminal.log").open("w") as file:
            traceback.print_exception(app.fault, file=file)
            note(f"The details are in {log}.")
        raise MoorageError("fault", f"The terminal UI failed ({type(app.fault).__name__}). Your work is unharmed.")
