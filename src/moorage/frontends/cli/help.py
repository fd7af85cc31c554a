"""What `-h` shows beyond the arguments. No other path imports this, so it costs a command nothing."""

import re
import textwrap

from moorage.frontends.common.arguments import Parser

_SECTIONS = {
    "work": "run resume send withdraw wait stop watch pending answer",
    "look back": "sessions diff undo redo trash usage inspect",
    "keep going": "goal automations jobs worktrees",
    "set up": "login logout models skills memory mcp trust completion",
    "editors, browsers and other machines": "acp serve pair connect links fleet",
    "the host": "host doctor call demo",
}

_FIRST_STEPS = """\
moorage                             # open the terminal UI
moorage "explain this project"      # the same, with a first message
moorage run "fix the failing test"  # one turn, for a script
moorage demo                        # see a turn survive the death of its host
moorage run -h                      # a command's own flags and examples
"""

# A command shows each line that calls it. A group of commands shows the first line of each.
EXAMPLES = """\
git diff | moorage run "review this"
moorage run -c "now add a test"
moorage run --goal "the tests pass" --check "make test" --worktree --detach
moorage run --ephemeral --max-cost 2 --timeout 15m "fix the lint errors"
moorage resume  # this folder's latest session
moorage resume 3f2a
moorage send "then update the changelog"
moorage send 3f2a --steer "leave the tests alone"
moorage withdraw 66b128c6c80d9b26
moorage wait 3f2a --on-approval wait
moorage stop 3f2a
moorage watch
moorage watch 3f2a --json --after 120 --no-follow
moorage pending --json
moorage answer 91bc allow --always
moorage answer 91bc deny "use make instead"
moorage answer 7d04 2 "the blue one"  # two questions: an option's number, and a text

moorage sessions list --here
moorage sessions show 3f2a
moorage sessions search flaky login test
moorage sessions mode auto-edit
moorage sessions fork --turn 2 --worktree
moorage sessions compact
moorage sessions archive 3f2a
moorage sessions archive --undo  # this folder's latest archived session
moorage sessions snooze 3f2a tomorrow
moorage sessions retry 3f2a
moorage sessions delete 3f2a
moorage sessions export -o session.jsonl
moorage sessions export 3f2a --format markdown
moorage sessions import session.jsonl
moorage sessions import --from claude
moorage diff --turn 2
moorage undo 3f2a
moorage undo --turns 3 --dry-run
moorage redo 3f2a
moorage trash
moorage trash list --here --all
moorage trash restore 9c1e
moorage trash empty
moorage usage --by day --since 7d
moorage inspect
moorage inspect --request last > request.json

moorage goal show
moorage goal pause 3f2a
moorage goal resume 3f2a
moorage goal clear 3f2a
moorage automations add "triage new issues" --cron "30 9 * * mon-fri" --time-zone Europe/Paris
moorage automations add "is the deploy done?" --every 10m --session 3f2a
moorage automations list --json
moorage automations history 5e81
moorage automations pause 5e81
moorage automations resume 5e81
moorage automations remove 5e81
moorage jobs list 3f2a
moorage jobs show c47e
moorage jobs send c47e "print(total)"
moorage jobs stop c47e
moorage worktrees list --json
moorage worktrees apply 8b19
moorage worktrees remove 8b19 --keep-branch

moorage login  # choose from a list
moorage login ollama
printenv MY_KEY | moorage login openrouter
moorage logout openrouter
moorage models openrouter
moorage skills list --json
moorage skills pin release-notes
moorage skills unpin release-notes
moorage skills off release-notes pdf
moorage skills on pdf
moorage memory list deploy
moorage memory add "the tests need a running Postgres"
moorage memory add --user "I prefer small commits"
moorage memory edit a210 "the tests start Postgres themselves"
moorage memory remove a210
moorage mcp list --check
moorage mcp add tracker https://mcp.example.com/mcp
moorage mcp add docs -e 'KEY=${DOCS_KEY}' -- docs-server --stdio
moorage mcp login tracker
moorage mcp logout tracker
moorage mcp remove docs
moorage mcp serve --access read-only
moorage trust  # after you have read the project's files
moorage trust ~/src/app --revoke
eval "$(moorage completion bash)"  # in ~/.bashrc
eval "$(moorage completion zsh)"  # in ~/.zshrc
moorage completion fish | source  # in ~/.config/fish/config.fish

moorage acp --keep-running  # as the agent's command in an editor's settings
moorage serve
moorage serve --bind 0.0.0.0 --tls-cert cert.pem --tls-key key.pem
moorage pair --access ask --expires 12h
moorage pair list --json
moorage pair revoke --all
moorage connect https://build.example.com
moorage links add https://build.example.com --access auto
moorage links list --json
moorage links remove build
moorage links revoke laptop
moorage fleet worker --slots 8 --store s3://bucket/moorage
moorage fleet run jobs.jsonl --out results --max-cost 50
moorage fleet status results
moorage fleet cancel results

moorage host status --json
moorage host start
moorage host stop
moorage host restart
moorage host backup ~/moorage-log.db
moorage host install --serve
moorage host uninstall
moorage doctor --json
moorage call session.list '{"limit": 5}'
moorage call schema > schema.json
moorage demo
"""

_STATUSES = """\
exit status: 0 completed, 1 failed, 2 bad usage or configuration,
             3 waiting for a person, 4 a limit was reached, 130 cancelled
"""


def overview(top: Parser, terminal: Parser) -> str:
    """The help of `moorage` itself: the commands under headings, and the flags of the terminal UI."""
    sections = [
        f"{title}:\n" + "".join(f"  {name:13}{top.commands[name].description}\n" for name in names.split())
        for title, names in _SECTIONS.items()
    ]
    return "\n".join(
        [
            'usage: moorage COMMAND ...\n       moorage [OPTIONS] ["PROMPT"]\n       moorage --version\n',
            f"{top.description}\n",
            *sections,
            f"options, for the terminal UI:\n{textwrap.indent(terminal.format_options(), '  ')}",
            _listed(_FIRST_STEPS.splitlines()),
        ]
    )


def epilog(parser: Parser) -> str:
    own = _calls(parser.prog)
    for command in dict.fromkeys(parser.commands.values()):
        later = _calls(command.prog)[1:]
        own = [line for line in own if line not in later]
    statuses = _STATUSES if parser.prog in ("moorage run", "moorage wait") else ""
    return f"{_listed(own)}\n{statuses}" if statuses else _listed(own)


def _calls(command: str) -> list[str]:
    return [line for line in EXAMPLES.splitlines() if re.search(rf"{command}\b", line)]


def _listed(lines: list[str]) -> str:
    return "examples:\n" + "".join(f"  {line}\n" for line in lines)
