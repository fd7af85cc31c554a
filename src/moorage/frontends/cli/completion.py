"""`moorage completion`. The shell asks Moorage for each completion, so the script never goes out of date.

The script passes the words of the command line, and reads back a line for each candidate: the candidate, a tab and its
description. Where there is none, the shell completes the names of files.
"""

import contextlib
import os
import signal
from typing import Any

from moorage import protocol as p
from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.frontends.cli.tree import TOP, terminal_ui
from moorage.frontends.common.commands import Args, Argument, command, positional_choice, words
from moorage.frontends.common.inputs import ask_running_host
from moorage.frontends.common.output import say

HOST_TIMEOUT_SECONDS = 3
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


class CompletionArgs(Args):
    shell = positional_choice("SHELL", list(_SCRIPTS))
    line = words("WORDS", "used by the script itself: the line to complete", "*")


@command(
    'eval "$(moorage completion bash)"  # in ~/.bashrc',
    'eval "$(moorage completion zsh)"  # in ~/.zshrc',
    "moorage completion fish | source  # in ~/.config/fish/config.fish",
)
def completion(args: CompletionArgs) -> None:
    """Print the script that completes these commands in a shell."""
    if len(args.line) < 2:
        say(_SCRIPTS[args.shell])
        return
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))  # a host that hangs must not hang the shell
    signal.alarm(HOST_TIMEOUT_SECONDS)
    for candidate, description in candidates(args.shell, args.line[1:]).items():
        say(f"{candidate}\t{one_line(description, DESCRIPTION_WIDTH)}")


def candidates(shell: str, line: list[str]) -> Candidates:
    """Returns the completions of the last word."""
    *before, last = line
    option = ""
    if last.startswith("--") and "=" in last:
        option, _, last = last.partition("=")
        before.append(option)
    elif last == "=":  # bash makes a word of it
        last = ""
    found = _after([word for word in before if word != "="], last)
    prefix = f"{option}=" if option and shell == "fish" else ""  # only fish replaces the whole word
    return {prefix + name: about for name, about in found.items() if name.startswith(last)}


def _after(before: list[str], last: str) -> Candidates:
    node = terminal_ui() if (*before, last)[0].startswith("-") else TOP
    positionals = 0
    awaiting: Argument[Any] | None = None  # a flag whose value comes next
    for word in before:
        if word == "--":
            return {}
        if awaiting:
            awaiting = None
        elif word.startswith("-"):
            awaiting = next((one for one in node.arguments() if word in one.flags and one.takes_value), None)
        elif child := node.child(word):
            node = child
        elif not (word == "help" and node.names()):
            positionals += 1
    if awaiting:
        return _values(awaiting)
    if last.startswith("-"):
        return {"--help": "show help", **{one.flags[-1]: one.help for one in node.arguments() if one.flags}}
    if node.names():
        return {} if positionals else {child.path[-1]: child.command.summary for child in node.children(last)}
    return _positional_values([one for one in node.arguments() if not one.flags][positionals:])


def _positional_values(remaining: list[Argument[Any]]) -> Candidates:
    """After an argument that may be left out, the next one may stand here too."""
    if not remaining:
        return {}
    is_optional = remaining[0].spec.get("nargs") == "?"
    return _values(remaining[0]) | _positional_values(remaining[1:] if is_optional else [])


def _values(argument: Argument[Any]) -> Candidates:
    with contextlib.suppress(MoorageError):
        if argument.suggest:
            return dict(argument.suggest())
        if argument.metavar == "SESSION" and (listed := ask_running_host(p.SessionList())):
            return {session.id: session.title for session in listed.sessions}
    return dict.fromkeys(argument.spec.get("choices", ()), "")
