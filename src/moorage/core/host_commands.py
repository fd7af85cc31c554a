"""Commands that the host runs for a session, and not the model: hooks, checks and set-up."""

from msgspec import field

from moorage.core.values import BaseEvent


class ErrandStarted(BaseEvent, frozen=True, kw_only=True, tag="errand.started"):
    """The host is about to run a command of its own, such as a hook or a check, under this keeper alone.

    `input` is its stdin, and `variables` are added to the session's environment. With `holdsTurn`, the turn waits.
    With `shown` it runs outside the sandbox, and sees nothing of the workspace but these files, each as its copy.
    """

    errand_id: str
    kind: str
    command: str
    keeper_epoch: str
    timeout_seconds: float
    is_sandboxed: bool = False
    holds_turn: bool = False
    input: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    shown: dict[str, str] | None = None


class ErrandFinished(BaseEvent, frozen=True, kw_only=True, tag="errand.finished"):
    """That command ended as exited (with `exitStatus`), timeout, stopped, error (it never began) or unknown."""

    errand_id: str
    status: str
    exit_status: int | None = None
    output: str = ""
