"""`moorage completion`. The shell asks the parser itself, so the script never goes out of date.

The script passes the words of the command line, and reads back a line for each candidate: the candidate, a tab and its
description. Where there is none, the shell completes the names of files.
"""

import argparse
import contextlib
import os
import signal

from moorage import protocol as p
from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.frontends.cli.parser import build, terminal_parser
from moorage.frontends.common.arguments import Parser
from moorage.frontends.common.inputs import connect
from moorage.frontends.common.output import say

HOST_PATIENCE_SECONDS = 3
DESCRIPTION_WIDTH = 70

Candidates = dict[str, str]  # each with its description

_SCRIPTS = {
    "bash": """\
_moorage() {
  local IFS=$'\\n'
  COMPREPLY=($(moorage completion bash -- "${COMP_WORDS[@]:0:COMP_CWORD+1}" 2>/dev/null))
  COMPREPLY=("${COMPREPLY[@]%%$'\\t'*}")
}
complete -o default -F _moorage moorage""",
    "zsh": """\
_moorage() {
  local -a found
  found=(${(f)"$(moorage completion zsh -- "${(@)words[1,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
  [[ $PREFIX == --*=* ]] && compset -P 1 '*='
  found=("${(@)${(@)found%$'\\t'}/$'\\t'/:}")
  _describe moorage found || _files
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
compdef _moorage moorage""",
    "fish": """\
function __moorage_has_candidates
  set -l last (commandline -ct)
  set -g __moorage_candidates (moorage completion fish -- (commandline -opc) "$last" 2>/dev/null)
  set -q __moorage_candidates[1]
end
complete -c moorage -e
complete -c moorage -f -n __moorage_has_candidates -a '$__moorage_candidates'""",
}


def declare(parser: Parser) -> None:
    parser.add_argument("shell", metavar="SHELL", type=str.lower, choices=list(_SCRIPTS), help=", ".join(_SCRIPTS))
    parser.add_argument("line", metavar="WORDS", nargs="*", default=[], help="for the script: a line to complete")
    parser.set_defaults(handler=complete)


def complete(args: argparse.Namespace) -> None:
    if len(args.line) < 2:
        say(_SCRIPTS[args.shell])
        return
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))  # a host that hangs must not hang the shell
    signal.alarm(HOST_PATIENCE_SECONDS)
    for candidate, description in candidates(args.shell, args.line[1:]).items():
        say(f"{candidate}\t{one_line(description, DESCRIPTION_WIDTH)}")


def candidates(shell: str, words: list[str]) -> Candidates:
    """What the last word may become."""
    *before, last = words
    flag = ""
    if last.startswith("--") and "=" in last:
        flag, _, last = last.partition("=")
        before.append(flag)
    elif last == "=":  # bash makes a word of it
        last = ""
    found = _after([word for word in before if word != "="], wants_flag=last.startswith("-"))
    prefix = f"{flag}=" if flag and shell == "fish" else ""  # only fish replaces the whole word
    return {prefix + name: about for name, about in found.items() if name.startswith(last)}


def _after(words: list[str], *, wants_flag: bool) -> Candidates:
    is_terminal = words[0].startswith("-") if words else wants_flag
    parser, positionals = terminal_parser() if is_terminal else build(), 0
    owed: argparse.Action | None = None  # a flag whose value comes next
    for word in words:
        if word == "--":
            return {}
        if owed:
            owed = None
        elif word.startswith("-"):
            owed = next((flag for flag in parser.flags if word in flag.option_strings and flag.nargs != 0), None)
        elif word in parser.commands:
            parser = parser.commands[word].complete()
        elif not (word == "help" and parser.commands):
            positionals += 1
    if owed:
        return _values(owed, parser)
    if wants_flag:
        return {name: flag.help or "" for flag in parser.flags for name in flag.option_strings if name[1] == "-"}
    if parser.commands:
        return {} if positionals else {name: command.description or "" for name, command in parser.commands.items()}
    found: Candidates = {}
    for action in parser.positionals[positionals:]:
        found |= _values(action, parser)
        if action.nargs != "?":  # after one that may be left out, the next may stand here too
            break
    return found


def _values(action: argparse.Action, parser: Parser) -> Candidates:
    """Pressing Tab starts no host."""
    with contextlib.suppress(MoorageError), connect(start=False) as client:
        if action.metavar == "SESSION":
            return {session.id: session.title for session in client.call(p.SessionList()).sessions}
        if (parser.prog, action.metavar) == ("moorage answer", "ID"):
            return {asked.id: asked.title for asked in client.call(p.InteractionList()).interactions}
    if (parser.prog, action.metavar) == ("moorage answer", "ANSWER"):
        return {"allow": "", "deny": ""}
    return dict.fromkeys(action.choices or (), "")
