"""Makes temporary roots, and ends every process of a root."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from moorage.client import BlockingClient
from moorage.client.launch import start_host, wait_for_exit
from moorage.core.errors import MoorageError
from moorage.protocol import HostStop
from moorage.root import Root, is_locked

KEEPER_EXIT_SECONDS = 2
TRIES = 3


@contextlib.contextmanager
def private_root(config: Path, vault: Path | None = None) -> Iterator[Root]:
    with tempfile.TemporaryDirectory(prefix="moorage-", ignore_cleanup_errors=True) as folder:
        root = Root(Path(folder), config, vault)
        try:
            yield root
        finally:
            with contextlib.suppress(MoorageError):  # both processes also exit when their root is gone
                end_everything(root)


def end_everything(root: Root) -> None:
    """Stops every turn, and then the host, the keeper and its commands."""
    for _ in range(TRIES):  # a host that was stopping already ends no work
        if not root.database.exists():
            return
        start_host(root, hold=True)
        with BlockingClient(root, surface="cli") as client:
            wait_for_exit(root, client.call(HostStop(end_work=True)).host_epoch)
        deadline = time.monotonic() + KEEPER_EXIT_SECONDS
        while time.monotonic() < deadline:
            if not is_locked(root.keeper_lock):
                return
            time.sleep(0.01)
    raise MoorageError("keeper_failed", f"The keeper is still running. Its pid is in {root.keeper_lock}.")
