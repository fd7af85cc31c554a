"""Runs the keeper: `python -m moorage.keeper ROOT LISTENER_FD LOCK_FD`."""

import sys
from pathlib import Path

from moorage.keeper.server import Keeper
from moorage.root import Root, write_pid

write_pid(int(sys.argv[3]))
Keeper(Root(Path(sys.argv[1])), listener_fd=int(sys.argv[2])).serve()
