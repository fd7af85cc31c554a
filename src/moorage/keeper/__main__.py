import sys
from pathlib import Path

from moorage.keeper.server import Keeper
from moorage.root import Root, sign_lock

sign_lock(int(sys.argv[3]))
Keeper(Root(Path(sys.argv[1])), listener_fd=int(sys.argv[2])).serve()
