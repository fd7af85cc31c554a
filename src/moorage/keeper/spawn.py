"""Starts a keeper. The host does this before its own slow imports, so that the two start in parallel."""

import os
import socket
import subprocess
import sys
import threading

from moorage.root import Root, try_lock


def start_keeper(root: Root) -> None:
    """Start a keeper unless one is running. Its socket accepts connections at once."""
    lock = try_lock(root.keeper_lock)
    if lock is None:
        return
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            path = root.socket("keeper")
            path.unlink(missing_ok=True)
            listener.bind(str(path))
            listener.listen()
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "moorage.keeper", str(root.path), str(listener.fileno()), str(lock)],
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[lock, listener.fileno()],
                start_new_session=True,
            )
    finally:
        os.close(lock)
    threading.Thread(target=process.wait, name="keeper-reaper", daemon=True).start()
