"""The commands and their flags. Each names its handler as `module:function`, imported only when it runs."""

import argparse
from collections.abc import Sequence
from typing import get_args

from moorage.core.errors import MoorageError
from moorage.core.text import suggestion
from moorage.core.values import MODES, Effort
from moorage.frontends.common.arguments import Parser, dollars, mode_name, seconds, whole_number
from moorage.version import VERSION

# What people try from habit, and which no likeness of spelling would find.
_MEANT = {"version": "--version", "status": "sessions", "list": "sessions", "ls": "sessions", "auth": "login"}


class _Program(Parser):
    """`moorage` itself. With a command it is the top of the tree, and without one it opens the terminal UI."""

    def format_help(self) -> str:
        from moorage.frontends.cli.help import overview

        return overview(build(), terminal_parser())


def parse(words: Sequence[str]) -> argparse.Namespace:
    rest = list(words)
    if _opens_terminal(rest):
        args = _arguments(terminal_parser(), rest)
        if args.prompt and "--" not in rest and (name := args.prompt[0]) in build().commands:
            raise MoorageError("usage", f"Options go after the command: `moorage {name} …`. A prompt goes in quotes.")
        return args
    parser = build(only_run=rest[0] == "run")
    while parser.commands and rest and not rest[0].startswith("-"):
        if (name := rest.pop(0)) == "help":
            rest.append("-h")
        else:
            parser = _command(parser, name)
    args = _arguments(parser, rest)
    if getattr(args, "handler", None) is None:
        parser.print_help()
        parser.exit()
    return args


def _command(parser: Parser, name: str) -> Parser:
    if name.lower() in parser.commands:
        return parser.commands[name.lower()].complete()
    is_top = isinstance(parser, _Program)
    if meant := (is_top and _MEANT.get(name.lower())) or suggestion(name, parser.commands):
        hint = f"Did you mean `{parser.prog} {meant}`?"
    else:
        hint = f"See `{parser.prog} -h`." + (' A prompt goes in quotes: moorage "…"' if is_top else "")
    raise MoorageError("usage", f"There is no command {name[:60]!r}. {hint}")


def _arguments(parser: Parser, words: list[str]) -> argparse.Namespace:
    # Options may stand between positionals, but that parser mishandles `--`.
    is_plain = parser.commands or "--" in words
    return (parser.parse_args if is_plain else parser.parse_intermixed_args)(words, argparse.Namespace(json=False))


def _opens_terminal(words: list[str]) -> bool:
    """A prompt comes in quotes or after an option, so that a mistyped command is never taken for one."""
    if not words or words[0].startswith("-"):
        return words[:1] not in (["-h"], ["--help"], ["--version"])
    first, *others = words[0].split() or [""]
    return bool(others) or not first.isascii()


def terminal_parser() -> Parser:
    return _Program(prog="moorage", description="Open the terminal UI", declared_by="tui.command:declare").complete()


def build(*, only_run: bool = False) -> Parser:
    top = _Program(prog="moorage", description="A durable host for AI coding agents.")
    top.add_argument("--version", action="version", version=f"moorage {VERSION}")
    _add_run(top)
    if only_run:  # the rest would add a twentieth to a warm run
        return top
    top.later("resume", "tui.command:declare_resume", "Open a session in the terminal UI")
    _add_turn_commands(top)
    _add_interaction_commands(top)
    _add_session_commands(top)
    _add_change_commands(top)
    _add_model_commands(top)
    top.later("skills", "cli.skills:declare", "List the skills, each with its source")
    top.later("memory", "cli.memory:declare", "List and edit what the agent remembers")
    top.later("mcp", "cli.mcp:declare", "Manage MCP servers, or serve Moorage as one")
    top.later("goal", "cli.goals:declare", "Show, pause, resume or clear a session's goal")
    top.later("automations", "cli.automations:declare", "Send prompts on a schedule")
    top.later("jobs", "cli.jobs:declare", "List, watch and stop a session's background commands")
    top.later("worktrees", "cli.worktrees:declare", "List, apply and remove sessions' git worktrees")
    top.later("acp", "acp.command:declare", "Be the agent for an editor, on stdio")
    top.later("serve", "gateway.command:declare_serve", "Serve the web app, MCP and the protocol on a port")
    top.later("pair", "gateway.command:declare_pair", "Make a one-use code for a browser or another client")
    top.later("connect", "gateway.command:declare_connect", "Pair this machine's clients with a remote gateway")
    top.later("links", "cli.links:declare", "Link other machines, so that work can be handed to them")
    top.later("fleet", "fleet.command:declare", "Run many jobs over many machines, on Temporal")
    _add_host_commands(top)
    top.later("completion", "cli.completion:declare", "Print the script that completes these commands in a shell")
    return top


def _add_run(top: Parser) -> None:
    summary = "Run one turn: the answer on stdout, progress on stderr"
    run = top.command("run", "run:run", summary, aliases=["exec"])
    add = run.add_argument
    add("prompt", metavar="PROMPT", nargs="*", help="what to do. Piped input is added; a - waits for it however long")
    add("--session", metavar="SESSION", help="go on with this session")
    run.flag("-c", "--continue", help="go on with this folder's latest session")
    run.new_session().workspace()
    add("--on", metavar="MACHINE", help="run on a linked machine: on a copy of this project, or in its folder --cwd")
    run.flag("--committed", help="with --on, copy the last commit and leave uncommitted changes behind")
    add("--image", metavar="FILE", action="append", default=[], help="attach an image")
    add("--goal", metavar="TEXT", help="keep going, turn after turn, until this holds")
    add("--check", metavar="COMMAND", help="the goal holds when this exits with 0 (default: a model judges)")
    add("--max-iterations", metavar="N", type=whole_number(1), help="give the goal up after N turns (default: 50)")
    add("--tools", metavar="A,B", help="offer exactly these tools")
    add("--effort", type=str.lower, choices=get_args(Effort), help="how much the model thinks")
    add("--append-system-prompt", metavar="TEXT", help="add this to the session's system prompt")
    add("--allow", metavar="RULE", action="append", default=[], help="a rule for this session, such as 'Bash(make *)'")
    add("--deny", metavar="RULE", action="append", default=[], help="a rule for this session, such as 'Read(.env)'")
    add("--max-steps", metavar="N", type=whole_number(1), help="end the turn after N replies of the model")
    add("--max-cost", metavar="USD", type=dollars, help="end the turn at the step that takes its cost to this")
    add("--timeout", metavar="TIME", type=seconds, help="end the turn after this long: 90, 90s, 15m or 2h")
    add("--max-wait", metavar="TIME", type=seconds, help="fail if the provider stays down this long (default: wait)")
    run.on_approval("exit", "wait", "deny")
    run.flag("--ephemeral", help="for CI: a private root, approvals denied, nothing left behind")
    run.flag("--detach", help="print the session's id, and leave the turn running")
    run.json("print the events, one a line")
    add("--output-format", type=str.lower, choices=("text", "json"), help="json prints one object at the end")
    add("--output-schema", metavar="FILE", help="the answer must be JSON that fits this JSON Schema")


def _add_turn_commands(top: Parser) -> None:
    send = top.command("send", "turns:send", "Queue a message, or steer the running turn")
    send.session()
    send.add_argument("text", metavar="TEXT", help="the message; - reads stdin")
    send.flag("--steer", help="give it to the model at its next step, not after the turn").json()
    send.add_argument("--id", metavar="KEY", help="makes a retry safe: the same key sends one message")

    withdraw = top.command("withdraw", "turns:withdraw", "Take back a message that is still queued").session()
    withdraw.add_argument("message", metavar="MESSAGE", help="the id that `send` printed")

    wait = top.command("wait", "turns:wait", "Wait for all of a session's work, and print its answer")
    wait.session().on_approval("exit", "wait").json("print the last turn as JSON")
    top.command("stop", "turns:stop", "Stop all of a session's work, and empty its queue").session().json()

    watch = top.command("watch", "turns:watch", "Show a session's events, past and live").session()
    watch.add_argument("--after", metavar="N", type=whole_number(0), default=0, help="start after event N")
    watch.flag("--no-follow", help="exit at the end of what is stored").json("print the events, one a line")


def _add_session_commands(top: Parser) -> None:
    sessions = top.command("sessions", "sessions:list_sessions", "List and manage sessions")
    summary = "List sessions, those that need you first"
    # With defaults of its own, `list` would undo the flags that came before its name.
    named = sessions.command("list", "sessions:list_sessions", summary, argument_default=argparse.SUPPRESS)
    for listing in (sessions, named):
        listing.flag("--all", help="include archived and snoozed sessions, and child agents")
        listing.add_argument(
            "--limit", metavar="N", type=whole_number(1), help="the latest N (default: 50; in JSON, all)"
        )
        listing.flag("--here", help="only this folder's").json()
    sessions.command("show", "sessions:show", "Show a session's state and conversation").session().json()
    mode = sessions.command("mode", "changes:mode", "Change a session's mode, even in mid-turn").session()
    mode.add_argument("mode", metavar="MODE", type=mode_name, choices=MODES, help=", ".join(MODES))
    archive = sessions.command("archive", "sessions:archive", "Hide a session from the list").session()
    archive.flag("--undo", help="show it again")
    snooze = sessions.command("snooze", "sessions:snooze", "Hide a session from the list until a time").session()
    snooze.add_argument("until", metavar="UNTIL", help="such as 2h, 3d, 14:30, tomorrow or a date; now brings it back")
    sessions.command("delete", "sessions:delete", "Erase a session for good").session(required=True)
    sessions.command("retry", "sessions:retry", "Let a session that was set aside go on").session()
    search = sessions.command("search", "sessions:search", "Find sessions by the words in them").json()
    search.add_argument("words", metavar="WORDS", nargs="+", help='all must be in one message; "quote" a phrase')
    fork = sessions.command("fork", "sessions:fork", "Copy a session up to a turn, and print the new id").session()
    fork.add_argument("--turn", metavar="TURN", help="its number from 1, or its id (default: the last finished)")
    fork.flag("--worktree", help="give it a new worktree, with the files as they were after that turn").json()
    sessions.command("compact", "turns:compact", "Replace a session's history with a summary").session()
    export = sessions.command("export", "exports:export", "Write a session to stdout or a file").session()
    formats = ("moorage", "markdown", "atif")
    export.add_argument("--format", type=str.lower, choices=formats, default="moorage", help="only moorage is lossless")
    export.add_argument("-o", "--output", metavar="FILE", help="the file (default: stdout)")
    summary = "Read an export, or this folder's sessions in Claude Code or Codex"
    restore = sessions.command("import", "imports:import_sessions", summary).json()
    about = "an export in the moorage format; - reads stdin. With --from, one of that agent's files"
    restore.add_argument("file", metavar="FILE", nargs="?", help=about)
    about = "import this folder's sessions from that agent, each once"
    restore.add_argument("--from", dest="agent", type=str.lower, choices=("claude", "codex"), help=about)
    restore.add_argument("-C", "--cwd", metavar="DIR", help="its workspace (default: this folder)")


def _add_interaction_commands(top: Parser) -> None:
    top.command("pending", "interactions:pending", "List the open approvals and questions").json()
    answer = top.command("answer", "interactions:answer", "Answer an approval or a question")
    answer.add_argument("id", metavar="ID", help="its id or the id's start")
    about = "allow; deny, with an optional reason; for each question, a text or a number; for a secret, -"
    about += "; for a link card, link [URL] or use [MACHINE]"
    answer.add_argument("words", metavar="ANSWER", nargs="+", help=about)
    answer.add_argument("--access", type=mode_name, choices=MODES, help="for a link (default: what its card asks for)")
    answer.flag("--for-session", help="allow the same for the rest of the session")
    answer.flag("--always", help="allow the same in this project from now on")
    answer.add_argument(
        "--mode", type=mode_name, choices=MODES[1:], default="auto", help="the mode for an accepted plan"
    )


def _add_change_commands(top: Parser) -> None:
    diff = top.command("diff", "changes:diff", "Show a session's file changes, turn by turn").session().json()
    diff.add_argument("--turn", metavar="N", type=whole_number(1), help="only this turn's")
    undo = top.command("undo", "changes:undo", "Take back the last turn's file changes and conversation")
    for revert in (undo, top.command("redo", "changes:redo", "Put back the turn that was last undone")):
        revert.session().add_argument("--turns", metavar="N", type=whole_number(1), default=1, help="N turns at once")
        revert.flag("--dry-run", help="only show what it would do")
        revert.flag("-y", "--yes", help="do not ask first; with no terminal it never does").json()
    top.later("trash", "cli.trash:declare", "List and restore what undo, redo and apply replaced or deleted")
    trust = top.command("trust", "trust:trust", "Use a project's own settings, MCP servers and hooks, as they are now")
    trust.add_argument("folder", metavar="DIR", nargs="?", help="the project (default: this folder)")
    trust.flag("--list", help="only list the rules that are kept for the project")
    trust.add_argument("--drop", metavar="RULE", help="drop one kept rule, by its text or its number")
    trust.flag("--revoke", help='withdraw the trust and the "always" approvals').json("only print the project's state")


def _add_model_commands(top: Parser) -> None:
    login = top.command("login", "login:login", "Set up a model: keep a key, or sign in with OAuth")
    about = "a provider or a connection (default: ask). With no terminal, the key is read from stdin"
    login.add_argument("connection", metavar="NAME", nargs="?", help=about)
    login.flag("--device", help="sign in on another device, for a machine with no browser")
    logout = top.command("logout", "login:logout", "Forget a connection's key or sign-in")
    logout.add_argument("connection", metavar="NAME", help="a provider or a connection")
    models = top.command("models", "login:models", "List the models that you can use, with their windows").json()
    models.add_argument("connection", metavar="NAME", nargs="?", help="only this connection's")

    usage = top.command("usage", "usage:usage", "Show tokens and cost").json()
    groups = ("model", "session", "day", "kind", "request")
    usage.add_argument("--by", type=str.lower, choices=groups, default="model", help="what a row is (default: model)")
    usage.add_argument("--session", metavar="SESSION", help="only this session")
    usage.add_argument("--since", metavar="TIME", type=seconds, help="only the last 12h, 7d, …")
    inspect = top.command("inspect", "usage:inspect", "Show a session's requests, and what fills its context")
    about = "print this request's exact bytes: its number from 1, or last"
    inspect.session().json().add_argument("--request", metavar="N", help=about)


def _add_host_commands(top: Parser) -> None:
    host = top.command("host", None, "Manage the host process")
    host.command("status", "host:status", "Describe the host, without starting one").json()
    host.command("start", "host:start", "Start the host, which takes up any open work").json()
    host.command("stop", "host:stop", "Stop the host. Commands go on, and open turns resume at its next start")
    host.command("restart", "host:restart", "Replace the host without interrupting its work").json()
    backup = host.command("backup", "host:backup", "Write a consistent copy of the log").json()
    backup.add_argument("file", metavar="FILE", nargs="?", help="where to (default: the root's backups folder)")
    host.later("install", "cli.service:declare_install", "Run the host as a systemd user unit or a launchd agent")
    host.command("uninstall", "service:uninstall", "Remove that service, stop all work, and end every process")

    call = top.command("call", "host:call", "Send any protocol operation, and print its result")
    call.add_argument("operation", metavar="OPERATION", help="such as session.list; `schema` describes them all")
    call.add_argument("input", metavar="JSON", nargs="?", default="{}", help="its input; - reads stdin")
    top.command("doctor", "host:doctor", "Check the root, the database and the model connection").json()
    top.command("demo", "demo:demo", "Repair a small project in a scratch folder, killing the host on the way")
