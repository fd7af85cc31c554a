"""The tools by which an agent lists the linked machines, and asks the user to link another.

The agent carries on after asking, and the answer wakes it. A link request's id is derived from the session and the
agent's key for it, so a retry finds the same request, and another session's key does not.
"""

import hashlib
from typing import Annotated

from msgspec import Meta, Struct

from moorage.core import events as ev
from moorage.core.addresses import gateway_address
from moorage.core.state import SessionState
from moorage.core.text import mask, one_line
from moorage.core.values import Interaction, LinkRequest, Mode
from moorage.features.links.api import LinkInfo
from moorage.features.links.linker import close_request, linked_text
from moorage.features.links.machines import LinkedMachines, find_link
from moorage.features.links.state import LinkSlice
from moorage.plugin import CallStyle, MoorageError
from moorage.tools.base import TITLE_WIDTH, CallContext, NoArguments, NoIntent, Plan, Result, Tool, Transaction

MAX_OPEN_REQUESTS = 10
MAX_REQUESTS = 200

_USABLE = ("ready", "unreachable")

Short = Annotated[str, Meta(max_length=300)]


class LinkArguments(Struct, frozen=True):
    url: Annotated[Short, Meta(description="Its gateway's address")] | None = None
    environment_id: Annotated[Short, Meta(description="Or its id. With neither, the user picks")] | None = None
    hint: Annotated[Short, Meta(description='Which machine, such as "the build box"')] = ""
    reason: Annotated[str, Meta(max_length=2000)] = ""
    requested_access: Mode = "auto"
    client_request_id: Annotated[Short, Meta(description="Repeat it to get the same request's state")] | None = None


class EnvironmentLink(Tool[LinkArguments, NoIntent]):
    name = "environment_link"
    style = CallStyle("Ask for a machine", is_quiet=True)
    for_children = "never"
    description = (
        "Ask the user to link another machine, on which agent_spawn can then start agents. It returns at once, "
        "and the outcome wakes you. Never ask for the pairing code yourself."
    )
    group = "machines"

    def __init__(self, machines: LinkedMachines) -> None:
        self._machines = machines

    async def prepare(self, arguments: LinkArguments, call: CallContext) -> Plan[NoIntent]:
        title = arguments.hint or arguments.url or arguments.environment_id or ""
        return Plan(title=one_line(title, TITLE_WIDTH), intent=NoIntent())

    async def run(self, arguments: LinkArguments, intent: NoIntent, call: CallContext) -> Transaction:
        links = await self._machines.listed()

        def decide(state: SessionState) -> Result:
            try:
                return _request_link(state, arguments, call, links)
            except MoorageError as error:
                is_denied = error.code == "capability_denied"
                return Result(f"{error.code}: {error.message}", "denied" if is_denied else "error")

        return decide


class EnvironmentList(Tool[NoArguments, NoIntent]):
    name = "environment_list"
    for_links = False
    style = CallStyle("Machines", is_quiet=True)
    description = "List the linked machines."
    group = "machines"

    def __init__(self, machines: LinkedMachines) -> None:
        self._machines = machines

    async def prepare(self, arguments: NoArguments, call: CallContext) -> Plan[NoIntent]:
        return Plan(title="", intent=NoIntent())

    async def run(self, arguments: NoArguments, intent: NoIntent, call: CallContext) -> Result:
        lines = [
            f"{link.label} ({link.id}): {link.status}, {link.access} access" for link in await self._machines.listed()
        ]
        return Result("\n".join(lines) or "No machine is linked.")


def _request_link(state: SessionState, arguments: LinkArguments, call: CallContext, links: list[LinkInfo]) -> Result:
    if origin := state.settings.origin:
        raise MoorageError("capability_denied", f"The link from {origin.label} started this work, so it may not link.")
    if state.settings.mode != "full":
        how = "The user can link one with `moorage links add URL`."
        raise MoorageError("capability_denied", f"Only a session in full mode may ask for a machine. {how}")
    url, name = (arguments.url or "").strip(), (arguments.environment_id or "").strip()
    if url and name:
        raise MoorageError("invalid_request", "Give a url or an environment_id, and not both.")
    if state.turn is None or state.turn.ending:
        return Result("cancelled. The turn was stopped first, so the user was not asked.", "cancelled")
    key = f"key {arguments.client_request_id}" if arguments.client_request_id else f"call {call.id}"
    request_id = hashlib.sha256(f"{state.id} {key}".encode()).hexdigest()[:12]
    outcomes = state.slice(LinkSlice).outcomes
    if outcome := outcomes.get(request_id):
        return Result(f"{outcome.status}. {outcome.text}".strip())
    opened, known = state.side_interactions.get(request_id), find_link(links, name)
    wanted_machine = opened.link.machine if opened and opened.link else None
    if known and known.status in _USABLE and known.id.startswith(wanted_machine or ""):
        closed = close_request(request_id, "linked", linked_text(known)) if opened else []
        return Result(f"linked. {linked_text(known)}", events=closed)
    pending = f"pending. The user has link request {request_id}. Go on, or end your turn: the outcome wakes you."
    if opened:
        return Result(pending)
    if state.turn.limits.unattended:
        raise MoorageError("capability_denied", "Nobody is there to answer, so go on without another machine.")
    open_count = len(state.side_interactions)
    if open_count >= MAX_OPEN_REQUESTS or open_count + len(outcomes) >= MAX_REQUESTS:
        message = f"A session may have {MAX_OPEN_REQUESTS} open link requests, and {MAX_REQUESTS} in all."
        raise MoorageError("too_many_cards", message)
    wanted = LinkRequest(
        url=gateway_address(url) if url else None,
        machine=known.id if known else one_line(name.lower(), 64) or None,
        hint=mask(one_line(arguments.hint, TITLE_WIDTH), call.secrets),
        access=arguments.requested_access,
    )
    named = known.label if known else wanted.machine or "a machine"
    asked = Interaction(
        id=request_id,
        session_id=state.id,
        kind="link",
        title=f"Link the machine at {wanted.url}?" if wanted.url else f"Link {named}?",
        turn_id=state.turn.id,
        detail=mask(arguments.reason, call.secrets),
        link=wanted,
    )
    return Result(pending, events=[ev.InteractionOpened(interaction=asked)])
