"""`moorage acp`."""

import os
import sys

from moorage.frontends.acp.args import AcpArgs
from moorage.frontends.common.commands import command


@command("moorage acp --keep-running  # as the agent's command in an editor's settings")
def acp(args: AcpArgs) -> None:
    """Serve an editor such as Zed, over the Agent Client Protocol."""
    if args.login:
        os.execv(sys.executable, [sys.executable, "-P", "-m", "moorage", "login"])
    from moorage.frontends.acp.stdio import serve_stdio

    serve_stdio(args)
