"""The flags of the `fleet` commands."""

import re
from argparse import ArgumentTypeError
from collections.abc import Callable

from moorage.core.values import MODES
from moorage.frontends.common.commands import Args, JsonArgs, choice, flag, option, positional
from moorage.frontends.common.values import dollars, seconds, whole_number

MAX_SLOTS = 1000
MAX_PARALLEL = 20_000
LEASE_SECONDS = (2, 3600)
_STORE = "a folder or an fsspec URL that all machines share (default: {})"


def _up_to(most: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if (number := whole_number(1)(text)) > most:
            raise ArgumentTypeError(f"it may be at most {most:,}")
        return number

    return convert


def _lease(text: str) -> float:
    least, most = LEASE_SECONDS
    if not least <= (lease := seconds(text)) <= most:
        raise ArgumentTypeError(f"it must be from {least} to {most:,} seconds")
    return lease


def _name(text: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,100}", text):
        raise ArgumentTypeError("it must be up to 100 letters, digits and _ . -")
    return text


class ServerArgs(Args):
    server = option("ADDRESS", "Temporal (default: $TEMPORAL_ADDRESS, or localhost:7233)")
    namespace = option("NAME", "Temporal's namespace (default: $TEMPORAL_NAMESPACE, or default)")
    store = option("URL", _STORE.format("the one that the batch names"))


class QueueArgs(ServerArgs):
    queue = option("NAME", "the pool of workers (default: moorage)", _name).default("moorage")


class BatchArgs(QueueArgs):
    jobs = positional("JOBS", "JSON Lines or CSV. A job has an id, a repo and a prompt")
    store = option("URL", _STORE.format("a folder in DIR"))
    out = option("DIR", "the folder for each job's patch, result and session").required()
    max_cost = option("USD", "stop once the jobs in DIR have cost this much", dollars)
    parallel = option(
        "N", "run at most N jobs at once, over all workers (default: 2000)", _up_to(MAX_PARALLEL)
    ).default(2000)
    lease = option(
        "TIME", "give a job to another worker once its own has been silent for this long (default: 30s)", _lease
    ).default(30)
    retry_failed = flag("also run afresh the jobs that failed, or failed their check")
    detach = flag("print the batch's id, and leave it running")
    json = flag("print the totals as JSON")


class WorkerArgs(QueueArgs):
    slots = option("N", "how many jobs run at once (default: 4)", _up_to(MAX_SLOTS)).default(4)
    mode = choice(MODES, "the highest permission mode, and the default for jobs (default: auto)").default("auto")
    drain = option(
        "TIME", "after SIGTERM, hand over the jobs that still run after this long (default: let them finish)", seconds
    )


class StatusArgs(ServerArgs, JsonArgs):
    batch = positional("BATCH", "its id or its folder (default: all)").optional()


class CancelArgs(ServerArgs):
    batch = positional("BATCH", "its id or its folder (default: the one that runs)").optional()
