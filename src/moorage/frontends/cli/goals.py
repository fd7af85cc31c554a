"""`moorage goal`."""

from argparse import Namespace
from collections.abc import Callable

from moorage import protocol as p
from moorage.frontends.cli.view import goal_line
from moorage.frontends.common.arguments import Parser
from moorage.frontends.common.inputs import connect, session_named
from moorage.frontends.common.output import print_json, say


def declare(parser: Parser) -> None:
    parser.set_defaults(handler=_acting(None), session=None)
    parser.json().command("show", _acting(None), "Show a session's goal. `run --goal` sets one").session().json()
    parser.command("pause", _acting(p.GoalPause), "Hold the goal. An open turn goes on").session().json()
    parser.command(
        "resume", _acting(p.GoalResume), "Take up a goal that is paused, or that ended unmet"
    ).session().json()
    parser.command("clear", _acting(p.GoalClear), "Remove the goal").session().json()


def _acting(change: type[p.GoalPause | p.GoalResume | p.GoalClear] | None) -> Callable[[Namespace], None]:
    def act(args: Namespace) -> None:
        with connect() as client:
            session_id = session_named(client, args.session)
            if change:
                client.call(change(session_id=session_id))
            goal = client.call(p.SessionQuery(session_id=session_id)).goal
        if args.json:
            print_json(goal)
        elif goal is None:
            say("There is no goal.")
        else:
            lines = [f"Condition: {goal.condition}", goal.check and f"Check: {goal.check}", goal_line(goal)]
            say("\n".join(filter(None, lines)))

    return act
