"""The end of a run whose result a program reads."""

from msgspec.structs import replace

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.client.results import result_of
from moorage.frontends.cli.attend import conclude_all
from moorage.frontends.cli.view import View
from moorage.frontends.common.output import Exit, print_json


def conclude_run(
    client: BlockingClient, accepted: p.TurnAccepted, snapshot: p.Snapshot, view: View | None, *, as_json: bool
) -> Exit:
    """As text, only the answer of completed work is printed, since no other is known to fit the schema."""
    result, turn = result_of(client, accepted, snapshot)
    status = conclude_all(replace(snapshot, turn=turn), None)
    if as_json:
        print_json(result)
    elif view and status == Exit.COMPLETED:
        view.answer(result.answer)
    return status
