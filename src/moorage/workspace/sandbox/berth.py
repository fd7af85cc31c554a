"""Starts a `SandboxProcess` in the background, and exits once it is ready.

    python -m moorage.workspace.sandbox.berth FOLDER SOCKET [HOLDER...]

A running host starts this module by name, even after an upgrade, so the name cannot change.
"""

import asyncio
import contextlib
import os
import sys
from pathlib import Path

from moorage.workspace.sandbox.process import SandboxProcess


def main() -> None:
    waiting, ready = os.pipe()
    if os.fork():
        os.close(ready)
        os._exit(0 if os.read(waiting, 1) else 1)

    def on_ready() -> None:
        with contextlib.suppress(OSError):
            os.write(ready, b".")

    async def serve() -> None:
        await SandboxProcess(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]).serve(on_ready)
        os._exit(0)  # no connection is waited for

    asyncio.run(serve())


if __name__ == "__main__":
    main()
