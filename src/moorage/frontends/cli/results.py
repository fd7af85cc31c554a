"""The end of a run whose result a program reads."""

from msgspec.structs import replace

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.client.results import result_of, shortfall_of
from moorage.frontends.cli.follower import conclude_all
from moorage.frontends.cli.printer import Printer
from moorage.frontends.common.output import Exit, print_json


def conclude_run(
    client: BlockingClient, accepted: p.TurnAccepted, snapshot: p.Snapshot, printer: Printer | None, *, as_json: bool
) -> Exit:
    """As text, only the answer of completed work is printed, since no other is known to fit the schema."""
    result, turn = result_of(client, accepted, snapshot)
    status = conclude_all(replace(snapshot, turn=turn, shortfall=shortfall_of(snapshot, turn)), None)
    if as_json:
        print_json(result)
    elif printer and status == Exit.COMPLETED:
        printer.answer(result.answer)
    return status
