"""What `-h` shows beyond the arguments. No other path imports this, so it costs a command nothing."""

import re
from collections.abc import Iterable
from itertools import groupby

from moorage.frontends.cli.tree import TOP, CommandNode

_USAGE = 'usage: moorage COMMAND ...\n       moorage [OPTIONS] ["PROMPT"]\n       moorage --version\n'
_FIRST_STEPS = """\
moorage                             # open the terminal UI
moorage "explain this project"      # the same, with a first message
moorage run "fix the failing test"  # one turn, for a script
moorage demo                        # watch a task survive a crash
moorage run -h                      # a command's own flags and examples
"""


def overview(terminal_help: str) -> str:
    """The help of `moorage` itself: the commands under headings, and the flags of the terminal UI."""
    sections = [_commands(title, nodes) for title, nodes in groupby(TOP.children(), lambda node: node.section)]
    options = "options, for the terminal UI:\n  -h" + re.split(r"(?m)^  -h", terminal_help, maxsplit=1)[1]
    return "\n".join([_USAGE, f"{TOP.command.summary}.\n", *sections, options, _examples(_FIRST_STEPS.splitlines())])


def epilog(node: CommandNode) -> str:
    """A command shows all of its examples. A group lists its subcommands, and shows the first example of each."""
    children = node.children()
    own = [*node.command.examples, *node.args_type().examples]
    examples = _examples([*own, *(line for child in children for line in child.command.examples[:1])])
    return "\n".join(filter(None, [_commands("commands", children) if children else "", examples, node.command.epilog]))


def _commands(title: str, nodes: Iterable[CommandNode]) -> str:
    return f"{title}:\n" + "".join(f"  {node.path[-1]:12} {node.command.summary}\n" for node in nodes)


def _examples(lines: list[str]) -> str:
    return "examples:\n" + "".join(f"  {line}\n" for line in lines) if lines else ""
