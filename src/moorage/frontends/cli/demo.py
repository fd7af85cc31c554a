"""`moorage demo`: a real turn in a scratch folder and a private root, whose host is killed in mid-command."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import resources
from pathlib import Path

from moorage import protocol as p
from moorage.client import BlockingClient, local_environment
from moorage.core.errors import MoorageError
from moorage.core.text import count
from moorage.frontends.cli.follower import SessionFollower, conclude
from moorage.frontends.cli.printer import Printer
from moorage.frontends.cli.printers import open_printer
from moorage.frontends.cli.prompter import Prompter
from moorage.frontends.cli.scratch import private_root
from moorage.frontends.common.commands import Args, command
from moorage.frontends.common.output import Exit
from moorage.protocol.items import Item
from moorage.root import Root
from moorage.testing import Call, Reply, Request, ScriptedModel

TESTS = "python3 -m unittest"
PROMPT = f"A test fails. Find out why and fix it. Run the tests with exactly: {TESTS}"
MAX_STEPS = 20
WAIT_SECONDS = 20


@command("moorage demo")
def demo(_: Args) -> Exit:
    """Watch a task survive a crash, in a scratch project."""
    printer = open_printer(whole=False)
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="moorage-demo-")))
        project = _unpack(scratch / "tides")
        environment = local_environment() | {"PYTHONDONTWRITEBYTECODE": "1"}
        environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        usual = Root.from_environment()
        root = stack.enter_context(private_root(usual.config, usual.vault))
        client = stack.enter_context(BlockingClient(root, surface="cli"))
        try:
            session = client.call(p.SessionCreate(cwd=str(project), mode="auto", environment=environment))
            printer.line(f"This demo uses your model, {session.model}.", "bold")
        except MoorageError as error:
            if error.code != "no_model":
                raise
            printer.line("No model is configured (see `moorage login`), so this demo uses a scripted model.", "bold")
            printer.line("Its replies are fixed. The host, the tools, the tests and the kill are real.")
            (scratch / "config.toml").write_text(stack.enter_context(ScriptedModel(_script)).config())
            root = stack.enter_context(private_root(scratch / "config.toml"))
            client = stack.enter_context(BlockingClient(root, surface="cli"))
            session = client.call(p.SessionCreate(cwd=str(project), mode="auto", environment=environment))
        printer.line(f"\n> {PROMPT}\n", "bold")
        director = _Director(root, client, printer, project)
        follower = SessionFollower(client, session.id, printer, "wait")
        follower.on_item = director.show
        accepted = client.call(p.TurnStart(session_id=session.id, text=PROMPT, limits=p.Limits(max_steps=MAX_STEPS)))
        status = conclude(follower.until_turn_ends(accepted.turn_id, accepted.after), printer)
        return status or director.verify(environment)


class _Director:
    """Approves the test command where there is no sandbox, and kills the host the first time that it runs."""

    def __init__(self, root: Root, client: BlockingClient, printer: Printer, project: Path) -> None:
        self._root, self._client, self._printer, self._project = root, client, printer, project
        self._prompter = Prompter.open(client, printer)
        self._test_calls: set[str] = set()

    def show(self, item: Item) -> None:
        self._printer.show(item)
        if isinstance(item, p.PromptItem) and item.status == "open":
            self._answer(item.interaction)
        elif isinstance(item, p.CallItem) and "unittest" in item.command and item.status in ("running", "ok", "error"):
            is_first = not self._test_calls
            self._test_calls.add(item.id)
            if is_first and _wait_for(self._runs):
                self._kill_host()

    def verify(self, environment: dict[str, str]) -> Exit:
        runs = self._runs()
        passes = not subprocess.run(TESTS.split(), cwd=self._project, env=environment, capture_output=True).returncode
        asked = f"The model asked for {count(len(self._test_calls), 'test run')}, and {runs} happened"
        self._printer.line(f"\n{asked}. The tests now {'pass' if passes else 'still fail'}.", "bold")
        return Exit.COMPLETED if passes else Exit.FAILED

    def _runs(self) -> int:
        log = self._project / "runs.log"
        return len(log.read_text().split()) if log.exists() else 0

    def _answer(self, asked: p.Interaction) -> None:
        is_expected = asked.tool == "Bash" and asked.detail.strip() == TESTS
        if is_expected or not (self._prompter and self._prompter.ask(asked)):
            answer = p.Answer(allow=is_expected, message=f"This demo allows one command: {TESTS}")
            self._client.call(p.InteractionAnswer(interaction_id=asked.id, answer=answer))

    def _kill_host(self) -> None:
        old = self._client.call(p.HostStatus()).pid
        os.kill(old, signal.SIGKILL)
        self._printer.line(f"  The demo kills the host (kill -9 {old}) while the tests run.", "warning")

        def successor() -> int:
            with contextlib.suppress(MoorageError), BlockingClient(self._root, start=False) as onlooker:
                return pid if (pid := onlooker.call(p.HostStatus()).pid) != old else 0
            return 0

        if new := _wait_for(successor):
            self._printer.line(
                f"  The keeper has started a new host (pid {new}), which collects the result.", "warning"
            )


def _wait_for(find: Callable[[], int]) -> int:
    deadline = time.monotonic() + WAIT_SECONDS
    while not (found := find()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return found


def _unpack(project: Path) -> Path:
    project.mkdir()
    for file in (resources.files(__package__) / "demo_project").iterdir():
        (project / file.name.removesuffix(".txt")).write_bytes(file.read_bytes())
    return project


def _script(request: Request) -> Reply:
    run_tests = Call("Bash", {"command": TESTS})
    fix = {"path": "tides.py", "old_string": "draught - clearance", "new_string": "draught + clearance"}
    match request.results:
        case []:
            return Reply("I'll run the tests first, to see the failure.", [run_tests])
        case [failure] if "FAILED" in failure:
            return Reply("Hours that are too shallow count as safe.", [Call("Read", {"path": "tides.py"})])
        case [_, _]:
            return Reply("The clearance is subtracted from the draught. It should be added.", [Call("Edit", fix)])
        case [_, _, _]:
            return Reply(calls=[run_tests])
        case [*_, verdict] if verdict.rstrip().endswith("OK"):
            return Reply("Fixed `safe_hours` in `tides.py`: it now adds the clearance. Both tests pass.")
        case _:
            return Reply(f"The script did not expect this result:\n\n{request.results[-1]}")
