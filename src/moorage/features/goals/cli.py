"""`moorage goal`, and the flags that set a goal in `moorage run`."""

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.features.goals import api
from moorage.frontends.common.commands import CliCommand, SessionJsonArgs, option
from moorage.frontends.common.inputs import connect, session_named, text_of
from moorage.frontends.common.output import local_time
from moorage.frontends.common.run_args import RunArgs
from moorage.frontends.common.values import whole_number

goal = CliCommand("Show, pause, resume or clear a session's goal", default="show")


class GoalRunArgs(RunArgs):
    examples = ('moorage run --goal "the tests pass" --check "make test" --detach',)
    goal = option("TEXT", "keep working, turn after turn, until this is true")
    check = option("COMMAND", "the goal is met when this exits with 0 (default: a model decides)")
    max_iterations = option("N", f"give the goal up after N turns (default: {api.DEFAULT_ITERATIONS})", whole_number(1))

    @property
    def is_single_turn(self) -> bool:
        return self.goal is None and super().is_single_turn

    def conflict(self) -> str | None:
        if self.goal is not None and not self.goal.strip():
            return '--goal needs a text, such as --goal "the tests pass".'
        if (self.check or self.max_iterations) and not self.goal:
            return "--check and --max-iterations belong to a goal. Add --goal TEXT."
        return super().conflict()

    def start_operation(self, client: BlockingClient, turn: p.TurnStart) -> p.Command[p.TurnAccepted]:
        if self.goal is None:
            return super().start_operation(client, turn)
        if self.resumes:
            client.call(p.SessionConfigure(session_id=turn.session_id, **self.settings()))
        return api.GoalSet(
            session_id=turn.session_id,
            condition=text_of([self.goal]),
            check=self.check,
            max_iterations=self.max_iterations or api.DEFAULT_ITERATIONS,
            text=turn.text,
            images=turn.images,
            attachments=turn.attachments,
            limits=turn.limits,
        )


@goal.command("show", "moorage goal show")
def show(args: SessionJsonArgs, change: type[api.GoalPause | api.GoalResume | api.GoalClear] | None = None) -> None:
    """Show a session's goal. `run --goal` sets one."""
    with connect() as client:
        session_id = session_named(client, args.session)
        if change:
            client.call(change(session_id=session_id))
        found = client.call(p.SessionQuery(session_id=session_id)).goal
    args.report(found, *(_describe(found) if found else ["There is no goal."]))


def _describe(found: api.Goal) -> list[str]:
    from moorage.features.goals.view import progress_text  # `run --goal` imports this module, and needs no view

    lines = [f"Condition: {found.condition}", f"Check: {found.check}" if found.check else "", progress_text(found)]
    if found.is_active and found.wake_at:
        lines.append(local_time(found.wake_at, "Waiting until %H:%M:%S."))
    return lines


@goal.command("pause", "moorage goal pause 3f2a")
def pause(args: SessionJsonArgs) -> None:
    """Pause the goal. The current turn continues."""
    show(args, api.GoalPause)


@goal.command("resume", "moorage goal resume 3f2a")
def resume(args: SessionJsonArgs) -> None:
    """Resume a goal that is paused, or that ended without being met."""
    show(args, api.GoalResume)


@goal.command("clear", "moorage goal clear 3f2a")
def clear(args: SessionJsonArgs) -> None:
    """Remove the goal."""
    show(args, api.GoalClear)
