"""Records the address of each running gateway in a file, which is valid only while its process holds a lock on it."""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from moorage.root import Root, is_locked


@contextlib.contextmanager
def advertised(root: Root, url: str) -> Iterator[None]:
    root.create()
    path = root.run / f"gateway-{os.getpid()}.url"
    scratch = path.with_suffix(".new")
    with scratch.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(url, file=file, flush=True)
        scratch.replace(path)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def running_gateway(root: Root) -> str | None:
    """Returns the address of the gateway that started last."""
    found = []
    for path in root.run.glob("gateway-*.url"):
        with contextlib.suppress(OSError):
            if is_locked(path):
                found.append((path.stat().st_mtime, path.read_text().strip()))
            else:
                path.unlink()
    return max(found)[1] if found else None
