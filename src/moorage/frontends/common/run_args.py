"""The arguments of `moorage run`. A feature adds flags with a subclass, which overrides the steps that they change."""

from typing import Any, get_args

from msgspec.structs import replace

from moorage import protocol as p
from moorage.client import BlockingClient, local_environment
from moorage.core.text import clean
from moorage.frontends.common.commands import ModelArgs, WorkspaceArgs, choice, flag, option, repeated, words
from moorage.frontends.common.inputs import absolute
from moorage.frontends.common.values import dollars, seconds, whole_number

Cleanup = list[p.Operation[Any]]  # the operations that remove what a run made, if it cannot start

EFFORTS: tuple[p.Effort, ...] = get_args(p.Effort)
ON_APPROVAL = (
    "what to do when an approval or an answer is needed (default: ask, or exit with 3 if there is no terminal)"
)
EXIT_STATUSES = """\
exit status: 0 completed, 1 failed, 2 bad usage or configuration,
             3 waiting for your answer, 4 a limit was reached, 130 cancelled
"""


class RunArgs(ModelArgs, WorkspaceArgs):
    prompt = words("PROMPT", "the task. Piped input is added to it; pass - to wait for a slow pipe", "*")
    session = option("SESSION", "continue this session")
    continue_ = flag("continue this folder's latest session", short="-c")
    image = repeated("FILE", "attach an image")
    attach = repeated("FILE", "attach a file: text, an image, a PDF or a notebook")
    tools = option("A,B", "give the model only these tools")
    effort = choice(EFFORTS, "the reasoning effort: how much the model thinks")
    append_system_prompt = option("TEXT", "add this to the session's system prompt")
    allow = repeated("RULE", "allow this without asking, such as 'Bash(make *)'; can be repeated")
    deny = repeated("RULE", "forbid this, such as 'Read(.env)'; can be repeated")
    max_steps = option("N", "end the turn after N replies of the model", whole_number(1))
    max_cost = option("USD", "end the turn once it has cost this many US dollars", dollars)
    timeout = option("TIME", "end the turn after this long: 90, 90s, 15m or 2h", seconds)
    max_wait = option("TIME", "fail if the provider stays down this long (default: wait)", seconds)
    on_approval = choice(("exit", "wait", "deny"), ON_APPROVAL)
    ephemeral = flag("for CI: use a temporary data folder, and deny all approvals")
    detach = flag("print the session's id, and leave the turn running")
    output_format = choice(("text", "json"), "print the answer as text, or one JSON object with the result")
    output_schema = option("FILE", "the answer must be JSON that fits this JSON Schema")
    json = flag("print each event as a line of JSON")

    @property
    def resumes(self) -> bool:
        return self.session is not None or self.continue_

    @property
    def is_single_turn(self) -> bool:
        """False if a flag sets work that takes several turns. Such a run needs no prompt, and waits for all of them."""
        return True

    def conflict(self) -> str | None:
        """Says why the flags cannot be given together, if they cannot."""
        if self.session is not None and self.continue_:
            return "Give either --session or --continue."
        if self.resumes and self.engine:
            return "A session keeps its engine. Leave out --engine."
        if self.ephemeral and (self.resumes or self.detach or self.on_approval not in (None, "deny")):
            return "--ephemeral keeps nothing, so it cannot resume, detach or wait for a person."
        if self.output_format and self.json:
            return "--json prints every event, and --output-format one result. Give one of them."
        if self.output_format == "json" and self.detach:
            return "--detach leaves before there is a result, so leave out --output-format."
        return None

    def settings(self) -> dict[str, Any]:
        """The fields that `session.create`, `session.configure` and `turn.start` have in common."""
        return {
            "model": self.model,
            "mode": self.mode,
            "tools": None if self.tools is None else tuple(self.tools.replace(",", " ").split()),
            "add_dirs": tuple(map(absolute, self.add_dir)),
            "effort": self.effort,
            "append_system_prompt": self.append_system_prompt and clean(self.append_system_prompt),
            "allow": tuple(self.allow),
            "deny": tuple(self.deny),
            "environment": local_environment(),
        }

    def create_session(self, client: BlockingClient, cwd: str, cleanup: Cleanup) -> "p.SessionInfo":
        return client.call(p.SessionCreate(cwd=cwd, engine=self.engine, **self.settings()))

    def start_operation(self, client: BlockingClient, turn: "p.TurnStart") -> "p.Command[p.TurnAccepted]":
        """Returns the operation that starts the work. `turn` holds the prompt and the limits."""
        turn = replace(turn, **self.settings())
        # A remote caller may give a new session a system prompt, but may not replace one.
        return turn if self.resumes else replace(turn, append_system_prompt=None)
