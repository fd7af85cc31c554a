"""`moorage acp`."""

import os
import sys
from argparse import Namespace

from moorage.frontends.common.arguments import Parser, whole_number


def declare(parser: Parser) -> None:
    parser.new_session().flag("--keep-running", help="let turns go on when the editor leaves")
    about = "end each turn after N replies of the model"
    parser.add_argument("--max-steps", metavar="N", type=whole_number(1), help=about)
    parser.flag("--login", help="run `moorage login` instead, as an editor does to sign in")
    parser.set_defaults(handler=serve)


def serve(args: Namespace) -> None:
    if args.login:
        os.execv(sys.executable, [sys.executable, "-P", "-m", "moorage", "login"])
    from moorage.frontends.acp.stdio import serve_stdio

    serve_stdio(args)
