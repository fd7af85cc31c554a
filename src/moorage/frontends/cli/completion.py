"""`moorage completion`. The shell asks the parser itself, so the script never goes out of date."""

import argparse
import contextlib
from collections.abc import Sequence

from moorage import protocol as p
from moorage.core.errors import MoorageError
from moorage.frontends.cli.arguments import Parser
from moorage.frontends.cli.inputs import connect
from moorage.frontends.cli.output import say
from moorage.frontends.cli.parser import build, terminal_parser

_SCRIPTS = {
    "bash": """\
_moorage() {
  local IFS=$'\\n'
  COMPREPLY=($(moorage completion bash -- "${COMP_WORDS[@]:0:COMP_CWORD+1}" 2>/dev/null))
}
complete -o default -F _moorage moorage""",
    "zsh": """\
_moorage() {
  local -a found
  found=(${(f)"$(moorage completion zsh -- "${(@)words[1,CURRENT]}" 2>/dev/null)"})
  compadd -a found || _files
}
compdef _moorage moorage""",
    "fish": """\
function __moorage
  set -l last (commandline -ct)
  moorage completion fish -- (commandline -opc) "$last" 2>/dev/null
end
complete -c moorage -a '(__moorage)'""",
}


def declare(parser: Parser) -> None:
    parser.epilog = """\
examples:
  eval "$(moorage completion bash)"    in ~/.bashrc; likewise for zsh, after compinit
  moorage completion fish | source     in config.fish
"""
    parser.add_argument("shell", metavar="SHELL", type=str.lower, choices=list(_SCRIPTS), help=", ".join(_SCRIPTS))
    parser.add_argument("line", metavar="WORDS", nargs="*", help="for the script: a command line to complete")
    parser.set_defaults(handler=complete)


def complete(args: argparse.Namespace) -> None:
    if len(args.line) < 2:
        return say(_SCRIPTS[args.shell])
    _, *before, last = args.line
    for candidate in _candidates(before, last):
        if candidate.startswith(last):
            say(candidate)
    return None


def _candidates(before: list[str], last: str) -> Sequence[str]:
    parser = terminal_parser() if [*before, last][0].startswith("-") else build()
    while before and before[0] in parser.commands:
        parser = parser.commands[before.pop(0)].complete()
    options = parser._option_string_actions
    if before and before[-1] in options and options[before[-1]].nargs != 0:
        return _values(options[before[-1]], parser)
    if last.startswith("-"):
        return [name for name in options if name.startswith("--")]
    if parser.commands:
        return list(parser.commands)
    return [value for action in parser._get_positional_actions() for value in _values(action, parser)]


def _values(action: argparse.Action, parser: Parser) -> Sequence[str]:
    """Pressing Tab starts no host."""
    with contextlib.suppress(MoorageError), connect(start=False) as client:
        if action.metavar == "SESSION":
            return [session.id for session in client.call(p.SessionList()).sessions]
        if (parser.prog, action.metavar) == ("moorage answer", "ID"):
            return [asked.id for asked in client.call(p.InteractionList()).interactions]
    return list(action.choices or ())
