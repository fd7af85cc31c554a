import sys
from pathlib import Path

from moorage.keeper.server import Keeper
from moorage.root import Root

Keeper(Root(Path(sys.argv[1])), listener_fd=int(sys.argv[2])).serve()
