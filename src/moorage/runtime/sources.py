"""Finds the files that go into a prompt, and decides which of them may be read.

Nobody approves these reads, and a repository may come from anyone. So a file is judged by its resolved path, and is
then opened without following symlinks. Everything here blocks, so call it off the event loop.
"""

# Paths are strings here: with hundreds of files, pathlib would cost more than the reading does.

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from pathlib import Path

from moorage.config.claude_plugins import ClaudePlugin
from moorage.config.loader import decode_text
from moorage.config.other_agents import agent_folder, home_folder
from moorage.config.project import project_folder
from moorage.config.schema import Config
from moorage.core.rules import Rules, Subject
from moorage.core.text import clean
from moorage.root import Root
from moorage.runtime.session import Session
from moorage.workspace.errors import ToolError
from moorage.workspace.files import open_regular
from moorage.workspace.sandbox.credentials import credential_paths
from moorage.workspace.textfile import sniff

MAX_FILE_BYTES = 512 << 10  # more than any reader of these files keeps
MAX_WALKED_FOLDERS = 100  # of rules, or of agent presets

_AGENT_FOLDERS = (".agents", ".claude", ".codex", ".gemini", ".opencode", ".pi")
_MAY_BE_SECRET = "it may hold credentials or Moorage's own files"
_MEANT_FOR_AGENTS = re.compile(r"(?i)/(agents|claude|gemini)(\.local|\.override)?\.md$")
_HOLDS_SECRETS = re.compile(
    r"(?i)/\.git/|\.(pem|key|p12|pfx|tfstate|tfvars)$"
    r"|/(\.env(rc|\.(?!example|sample|template)[^/]*)?|\.netrc|\.npmrc|\.pypirc|id_(rsa|ecdsa|ed25519))$"
)


def markdown_below(top: str, suffixes: tuple[str, ...] = (".md",)) -> Iterator[str]:
    """Yield the Markdown files below a folder, sorted. Symlinks are followed, so only the limit ends a cycle."""
    for parent, folders, names in islice(os.walk(top, followlinks=True), MAX_WALKED_FOLDERS):
        folders.sort()
        yield from (f"{parent}/{name}" for name in sorted(names) if name.lower().endswith(suffixes))


def is_within(path: str, folders: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


class Sources:
    def __init__(
        self,
        root: Root,
        config: Config,
        environment: Mapping[str, str],
        cwd: str,
        add_dirs: Iterable[str] = (),
        deny: Iterable[str] = (),
        plugins: Iterable[ClaudePlugin] = (),
    ) -> None:
        self.cwd = cwd
        self.home = home_folder(environment)
        self.add_dirs = tuple(add_dirs)
        self.plugins = tuple(plugins)
        self.user_folders = {
            ".moorage": str(root.config.parent),
            **{agent: agent_folder(agent, environment) for agent in _AGENT_FOLDERS},
        }
        self._root, self._environment = root, environment
        self._rules = Rules(config.permissions.allow, (*config.permissions.deny, *deny), cwd, self.home)

    @classmethod
    async def of(cls, session: Session) -> "Sources":
        """Return the session's sources, which are built once a turn."""

        async def make() -> Sources:
            connections, cwd, settings = await session.connections(), session.state.cwd, session.state.settings
            root, environment, plugins = session.services.root, connections.environment, connections.others.plugins
            return cls(root, connections.config, environment, cwd, settings.add_dirs, settings.deny, plugins)

        return await session.once_a_turn("sources", make)

    @classmethod
    def of_project(cls, root: Root, cwd: Path) -> "Sources":
        """Return the sources in which to look for the files that need trust."""
        return cls(root, Config(), os.environ, str(cwd))

    def is_beyond_reach(self, path: str) -> bool:
        """Whether a file of the user's lies outside the project, so that the agent cannot have written it."""
        return not is_within(os.path.realpath(path), self.levels[:1])

    @cached_property
    def levels(self) -> list[str]:
        """The folders from the top of the repository down to the workspace."""
        cwd = Path(self.cwd)
        top = project_folder(cwd)
        return [str(level) for level in (*reversed(cwd.parents), cwd) if level.is_relative_to(top)]

    def show(self, path: str) -> str:
        if is_within(path, [self.levels[0]]):
            return clean(os.path.relpath(path, self.cwd))
        return clean(f"~/{os.path.relpath(path, self.home)}" if is_within(path, [self.home]) else path)

    def read(self, path: str, *, is_users: bool = False) -> str:
        """Return the text of a file for the prompt. Raises `ToolError` with the reason if it may not go there."""
        real = os.path.realpath(path)
        self.check(path, real, is_users=is_users)
        return read_text(real)

    def check(self, path: str, real: str, *, is_users: bool, is_for_agents: bool = False) -> None:
        """Refuse a file that may hold secrets, or a project's file that leads out of the project.

        A file `is_for_agents` if its real name shows that it was written for prompts, as AGENTS.md does.
        """
        is_for_agents = is_for_agents or bool(_MEANT_FOR_AGENTS.search(real))
        # The usual case skips the search for credential stores, which takes longer than everything else here.
        if path == real and is_for_agents and is_within(real, self.levels[:1]):
            self._check_name(path, real)
            return
        is_prose = real.lower().endswith(".md") or (real.endswith(".toml") and "/commands/" in real)
        self.check_not_secret(path, real, is_user_content=is_users and is_prose and is_within(real, self.real_folders))
        if is_users or is_for_agents or is_within(real, [self.levels[0], *self.add_dirs]):
            return
        if (real.endswith(".md") and is_within(real, self.real_folders)) or self._rules.allows(Subject("Read", real)):
            return
        rule = Subject("Read", clean(real)).as_rule()
        raise ToolError(f"it leads out of the project. To use it, add the allow rule {rule}")

    def check_not_secret(self, path: str, real: str, *, is_user_content: bool) -> None:
        """`is_user_content` exempts a file of the user's that Moorage or another agent keeps beside its keys."""
        self._check_name(path, real)
        if f"{real}/".startswith(self._private) and (not is_user_content or is_within(real, self._own)):
            raise ToolError(_MAY_BE_SECRET)

    def _check_name(self, path: str, real: str) -> None:
        if rule := self._rules.denying([Subject("Read", path), Subject("Read", real)]):
            raise ToolError(f"the rule {rule} denies it")
        if _HOLDS_SECRETS.search(real):
            raise ToolError(_MAY_BE_SECRET)

    @cached_property
    def real_folders(self) -> list[str]:
        return [os.path.realpath(folder) for folder in self.user_folders.values()]

    @cached_property
    def _own(self) -> list[str]:
        return [str(path) for path in self._root.private_paths if not is_within(self.cwd, [str(path)])]

    @cached_property
    def _private(self) -> tuple[str, ...]:
        closed = map(str, (self._root.path, *credential_paths(self._environment), "/proc", "/dev"))
        return tuple(f"{path}/" for path in (*self._own, *closed) if not is_within(self.cwd, [path]))


def read_text(real: str) -> str:
    try:
        with open_regular(Path(real)) as file:
            data = file.read(MAX_FILE_BYTES)
    except FileNotFoundError:
        raise ToolError("it leads to a file that does not exist") from None
    except OSError as error:
        raise ToolError(f"it cannot be read ({error.strerror})") from None
    if (encoding := sniff(data)) is None:
        raise ToolError("it is not a text file")
    if encoding.codec != "utf-8" or len(data) == MAX_FILE_BYTES:  # the cut may fall within a character
        data = data.decode(encoding.codec, "replace").encode()
    return decode_text(data).replace("\0", "")
