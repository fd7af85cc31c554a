"""Runs git on a user's repository, without running any program that the repository names.

Only commands that deal in refs and objects see the real git folder, with hooks and the network turned off. Commands
that read or write working files get an empty git folder of ours, which borrows the objects and a few harmless settings.
"""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from moorage.workspace.errors import ToolError
from moorage.workspace.programs import trusted_program

GIT_SECONDS = 600
CARRYING_SUBJECT = "Carry uncommitted changes into worktree"  # starts the message of a commit that must stay private
SUBMODULE_MODE = 0o160000
FILE_MODES = (0o100644, 0o100755)

_OPTIONS = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0", "core.quotePath=false")
_BORROWED = r"^core\.(autocrlf|eol|filemode|symlinks|ignorecase|precomposeunicode|excludesfile)$"
_SHA256_CONFIG = "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"


class TreeEntry(Struct, frozen=True):
    """A file in a git tree. `name` is the id of its blob."""

    mode: int
    name: str


EntryChange = tuple[TreeEntry | None, TreeEntry | None]  # the old and the new entry; None means no file


def config_variables(settings: Sequence[tuple[str, str]], first: int = 0) -> dict[str, str]:
    """Return the environment variables that pass these settings to git, numbered from `first`."""
    variables = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings, first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def make_git_folder(folder: Path, *, is_sha256: bool = False) -> None:
    """Create the fewest files that git accepts as a repository, which is quicker than `git init`."""
    (folder / "objects").mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / "HEAD").write_text("ref: refs/heads/none\n")
    (folder / "config").write_text(_SHA256_CONFIG if is_sha256 else "")
    (folder / "refs").mkdir(exist_ok=True)


class Git(Struct, frozen=True):
    """Git inherits the `lock`, so a git process that outlives the host keeps the next host out until it is done."""

    program: str
    cwd: Path
    variables: Mapping[str, str] = {}
    lock: int | None = None
    seconds: float = GIT_SECONDS

    def attempt(self, *words: str | Path, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        own = {name: os.environ[name] for name in ("HOME", "XDG_CONFIG_HOME", "PATH") if name in os.environ}
        try:
            return subprocess.run(
                [self.program, *(word for option in _OPTIONS for word in ("-c", option)), *words],
                cwd=self.cwd,
                env={**own, "GIT_ALLOW_PROTOCOL": "", "GIT_LITERAL_PATHSPECS": "1", **self.variables},
                input=given,
                capture_output=True,
                timeout=self.seconds,
                pass_fds=[] if self.lock is None else [self.lock],
            )
        except subprocess.TimeoutExpired:
            raise ToolError(f"git took more than {self.seconds} s") from None

    def run(self, *words: str | Path, given: bytes = b"") -> bytes:
        if (done := self.attempt(*words, given=given)).returncode:
            output = done.stderr.decode(errors="replace").strip().splitlines() or ["it failed"]
            cause = next((line for line in output if line.startswith(("fatal:", "error:"))), output[-1])
            raise ToolError(f"git says: {cause.removeprefix('fatal: ').removeprefix('error: ').rstrip('.')}")
        return done.stdout

    def text(self, *words: str | Path, given: bytes = b"") -> str:
        return os.fsdecode(self.run(*words, given=given)).removesuffix("\n")

    def names(self, *words: str | Path, given: Iterable[str] = ()) -> list[str]:
        output = self.run(*words, given=b"".join(os.fsencode(name) + b"\0" for name in given))
        return [os.fsdecode(name) for name in output.split(b"\0") if name]

    def answer(self, *words: str) -> str:
        """Return what git prints, which is nothing if it has no answer."""
        return self.attempt(*words).stdout.decode(errors="replace").strip()

    def commit_named(self, name: str) -> str | None:
        return self.answer("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}") or None

    def attributes(self, names: Iterable[str], *wanted: str) -> list[tuple[str, str, str]]:
        """Return each file, attribute and value, where one of the `wanted` attributes is set."""
        rows = self.names("check-attr", "-z", "--stdin", *wanted, given=names)
        triples = zip(rows[::3], rows[1::3], rows[2::3], strict=False)
        return [triple for triple in triples if triple[2] not in ("unspecified", "unset")]

    def commit(self, tree: str, parents: Iterable[str], message: str) -> str:
        is_known = self.attempt("config", "user.email").returncode == 0
        author = () if is_known else ("-c", "user.name=Moorage", "-c", "user.email=moorage@localhost")
        after = (word for parent in parents for word in ("-p", parent))
        return self.text(*author, "commit-tree", "--no-gpg-sign", *after, "-m", message, tree)

    def update(self, how: str, names: Iterable[str]) -> None:
        """Update the index. Unlike `git add`, this never runs git inside a nested repository."""
        self.names("update-index", how, "--replace", "-z", "--stdin", given=names)

    def differences(self, old: str, new: str) -> dict[str, EntryChange]:
        def entry(mode: str, name: str) -> TreeEntry | None:
            return TreeEntry(int(mode, 8), name) if int(mode, 8) else None

        fields = self.names("diff-tree", "-r", "-z", "--no-renames", old, new)
        rows = zip((row[1:].split() for row in fields[::2]), fields[1::2], strict=True)
        return {path: (entry(row[0], row[2]), entry(row[1], row[3])) for row, path in rows}

    def entries(self, tree: str) -> dict[str, TreeEntry]:
        rows = (row.partition("\t") for row in self.names("ls-tree", "-r", "-z", tree))
        return {path: TreeEntry(int(about.split()[0], 8), about.split()[2]) for about, _, path in rows}

    def index_entries(self) -> dict[str, TreeEntry]:
        rows = (row.partition("\t") for row in self.names("ls-files", "-z", "--stage"))
        return {path: TreeEntry(int(about.split()[0], 8), about.split()[1]) for about, _, path in rows}

    def ignored(self, names: Iterable[str]) -> set[str]:
        """Return the names that an ignore rule matches, whether or not they are tracked."""
        git = replace(self, variables={**self.variables, "GIT_LITERAL_PATHSPECS": "0"})  # check-ignore refuses it
        given = b"".join(b"./" + os.fsencode(name) + b"\0" for name in names)
        done = git.attempt("check-ignore", "--no-index", "-z", "--stdin", given=given)
        if done.returncode not in (0, 1):
            raise ToolError("git could not read the ignore rules")
        return {os.fsdecode(name[2:]) for name in done.stdout.split(b"\0") if name}

    def within(self, folder: Path) -> "Git":
        """Return a `Git` for the refs that this git folder holds or shares."""
        return replace(self, cwd=folder, variables={"GIT_DIR": str(folder)})

    @contextlib.contextmanager
    def on_files(self, tree: Path) -> Iterator["Git"]:
        """Yield a `Git` for the files in `tree`, with an empty index. `self` must be `within` the shared git folder."""
        listed = self.attempt("config", "-z", "--get-regexp", rf"{_BORROWED}|^extensions\.objectformat$")
        settings = listed.stdout.split(b"\0")[:-1]
        is_sha256 = b"extensions.objectformat\nsha256" in settings
        with tempfile.TemporaryDirectory(prefix="moorage-git-") as folder:
            variables = {"GIT_DIR": folder, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
            make_git_folder(Path(folder), is_sha256=is_sha256)
            Path(folder, "info").symlink_to(self.cwd / "info")
            variables |= {"GIT_WORK_TREE": str(tree), "GIT_OBJECT_DIRECTORY": str(self.cwd / "objects")}
            parts = (os.fsdecode(setting).partition("\n") for setting in settings)
            variables |= config_variables([(key, value if has_value else "true") for key, has_value, value in parts])
            yield replace(self, cwd=tree, variables=variables)

    def with_index(self, index: Path) -> "Git":
        return replace(self, variables={**self.variables, "GIT_INDEX_FILE": str(index)})

    @property
    def folder(self) -> Path:
        return Path(self.variables["GIT_DIR"])


def git_program(*writable: str | Path) -> str:
    if (program := trusted_program("git", os.environ, map(Path, writable))) is None:
        raise ToolError("git is not installed")
    return program


def is_file(path: Path) -> bool:
    """Whether git would see a file or a link here. It does not follow a link to a folder."""
    return (path.is_symlink() or path.is_file()) and path.parent.resolve() == path.parent


def excluding(folders: Iterable[str]) -> list[str]:
    """Return the options with which `ls-files` leaves out the untracked files in folders of these names."""
    return [f"--exclude={name}/" for name in sorted(folders)]


def tree_of_files(
    refs: Git, path: Path, index: Path | None, head: str, is_wanted: Callable[[str], bool], caches: Iterable[str]
) -> tuple[str, set[str]]:
    """Return the tree of `head` plus the wanted changes in the checkout at `path`, and its nested repositories.

    Untracked files in a folder with a name in `caches` are left out, whether or not git ignores them.
    """
    with refs.on_files(path) as files:
        if index and index.is_file():
            shutil.copy2(index, files.folder / "index")  # it tells git which files need not be read
        if files.attempt("read-tree", "--reset", "-i", head).returncode:
            (files.folder / "index").unlink(missing_ok=True)
            files.run("read-tree", head)
        found = files.names("ls-files", "-z", "--others", "--exclude-standard", *excluding(caches), "--modified")
        nested = {name for name in found if name.endswith("/")}
        submodules = (name for name, entry in files.index_entries().items() if entry.mode == SUBMODULE_MODE)
        nested |= {f"{name}/" for name in submodules if (path / name).is_dir()}
        if index:  # an ignored file that was added by force counts too
            added = files.with_index(index).attempt(
                "diff-index", "--cached", "--name-only", "-z", "--diff-filter=A", head
            )
            found += [os.fsdecode(name) for name in added.stdout.split(b"\0") if name]
        touched = {name for name in found if f"{name.rstrip('/')}/" not in nested and is_wanted(name)}
        present = {name for name in touched if is_file(path / name)}
        files.update("--force-remove", touched - present)
        files.update("--add", present)
        return files.text("write-tree"), nested
