"""Asks git about a baseline's files during one scan: which are ignored, tracked, or already stored as blobs."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from moorage.checkpoints.baseline import Baseline
from moorage.checkpoints.coverage import MAX_REPOSITORIES
from moorage.checkpoints.history import LostHistory, MovedHead
from moorage.checkpoints.repositories import CleanFiles, RepositoryState, clean_files, forced_files, joint_stamp
from moorage.workspace.effects import is_within
from moorage.workspace.errors import ToolError
from moorage.workspace.git import Git
from moorage.workspace.repository import checkout_root, git_folders


class GitView:
    """Paths and folders are relative to the top folder, as in the baseline."""

    def __init__(self, baseline: Baseline, budget: int) -> None:
        self.losses: list[LostHistory] = []
        self.moved_heads: list[MovedHead] = []
        self.warnings: dict[str, str] = {}
        self.has_changed_repository = False  # so the baseline must be stored again
        self.forced: set[str] = set()  # tracked files that a rule ignores, and the folders above them
        self._baseline = baseline
        self._budget = budget
        self._clean: dict[str, CleanFiles] = {}

    def refresh(self, *, finds_losses: bool, counts_stashes: bool) -> set[str]:
        """Update the known repositories. Return the paths that have been added to `forced`."""
        history = self._baseline.history
        before: set[str] = set()
        for folder, repository in list(self._baseline.repositories.items()):
            before |= _with_parents(folder, repository.forced)
            is_gone = not os.path.lexists(f"{repository.work_tree}/.git")
            if not self._baseline.place.only and (is_gone or history.has_moved(repository)):
                if finds_losses:
                    with self._warning_on_failure():
                        loss = history.find_loss(repository, counts_stashes=counts_stashes)
                        self.losses += [loss] if loss else []
                head = repository.head
                self._save_history(repository)
                if repository.head.commit and repository.head != head:
                    self.moved_heads.append(MovedHead(repository.work_tree, head, repository.head))
            if is_gone:
                del self._baseline.repositories[folder]
                self._baseline.is_outdated = True
            else:
                self._read_index(folder, repository)
        return self.forced - before

    def discover(self, folder: str) -> None:
        """Register the repository that starts in this folder or, for the top folder, the one that contains it."""
        baseline = self._baseline
        top = Path(self._baseline.path_of(folder))
        known = baseline.repositories.get(folder)
        work_tree = checkout_root(top)
        if (known and known.work_tree == str(work_tree)) or len(baseline.repositories) >= MAX_REPOSITORIES:
            return
        if not (found := git_folders(top)):
            return
        repository = RepositoryState(
            top=str(top), work_tree=str(work_tree), own_folder=str(found[-1]), shared_folder=str(found[0])
        )
        if work_tree != top and self._ignored_in(repository, [""]):  # such as a home folder that ignores everything
            return
        baseline.repositories[folder] = repository
        if baseline.place.only:
            self._read_index(folder, repository)
        elif baseline.scanned_at:
            self._read_index(folder, repository)
            self._save_history(repository)
        else:
            self._borrow_from(folder, repository)

    def repository_of(self, folder: str) -> str:
        """Return the top of the innermost repository around a folder, or else the baseline's top."""
        while folder and folder not in self._baseline.repositories:
            folder = folder[: folder.rfind("/", 0, -1) + 1]
        return folder

    def clean_files_in(self, folder: str) -> tuple[CleanFiles, str]:
        """Return the repository's clean files, known only in the first scan, and this folder's path within it."""
        top = self.repository_of(folder)
        return self._clean.get(top, CleanFiles()), folder[len(top) :]

    def tracks_files_in(self, folder: str) -> bool:
        top = self.repository_of(folder)
        if repository := self._baseline.repositories.get(top):
            with contextlib.suppress(ToolError, OSError):
                return bool(repository.git(self._baseline.git_path).run("ls-files", "--", folder[len(top) :] or "."))
        return False

    def ignored(self, paths_by_folder: dict[str, list[str]]) -> set[str]:
        """Return the paths that an ignore rule matches."""
        by_repository: defaultdict[str, list[str]] = defaultdict(list)
        for folder, paths in paths_by_folder.items():
            top = self.repository_of(folder)
            if top in self._baseline.repositories or self._has_ignore_file(folder):
                by_repository[top] += [path[len(top) :] for path in paths]
        found: set[str] = set()
        for top, names in by_repository.items():
            if names:
                found |= {top + name for name in self._ignored_in(self._baseline.repositories.get(top), names, top)}
        return found

    def _ignored_in(self, repository: RepositoryState | None, names: list[str], top: str = "") -> set[str]:
        """Apply the `.gitignore` files even if there is no repository, or it is damaged."""
        if repository:
            with contextlib.suppress(ToolError):
                return repository.git(self._baseline.git_path).ignored(names)
        work_tree = self._baseline.path_of(top)
        variables = {"GIT_DIR": str(self._baseline.mirror.git().folder), "GIT_WORK_TREE": work_tree}
        try:
            return Git(self._baseline.git_path, Path(work_tree), variables).ignored(names)
        except (ToolError, OSError):  # a folder changed meanwhile, and hiding files is the safe choice
            return set(names)

    def _has_ignore_file(self, folder: str) -> bool:
        levels = ["", *(folder[: end + 1] for end, character in enumerate(folder) if character == "/")]
        return any(os.path.lexists(f"{self._baseline.prefix}{level}.gitignore") for level in levels)

    def _borrow_from(self, folder: str, repository: RepositoryState) -> None:
        """List the clean files in a thread, while their git objects are linked into the mirror."""
        with ThreadPoolExecutor(1) as pool, contextlib.suppress(ToolError, OSError):
            listing = pool.submit(self._list_files, folder, repository)
            self._save_history(repository)
            if repository.is_mirrored:
                self._clean[folder] = listing.result()

    def _list_files(self, folder: str, repository: RepositoryState) -> CleanFiles:
        self._read_index(folder, repository)
        return clean_files(self._baseline.git_path, repository)

    def _read_index(self, folder: str, repository: RepositoryState) -> None:
        stamp = joint_stamp([f"{repository.own_folder}/index", f"{repository.top}/.gitignore"])
        if stamp != repository.index_stamp:
            self.has_changed_repository = True
            repository.index_stamp = stamp
            with contextlib.suppress(ToolError, OSError):
                named = [path for path in self._baseline.place.only if is_within(path, repository.top)]
                repository.forced = forced_files(repository.git(self._baseline.git_path), named)
        self.forced |= _with_parents(folder, repository.forced)

    def _save_history(self, repository: RepositoryState) -> None:
        self.has_changed_repository = True
        with self._warning_on_failure():
            self._baseline.history.save(repository, self._budget)

    @contextlib.contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (ToolError, OSError) as error:
            problem = f"No copy was made of the repository's history, which a command could delete: {error}."
            self.warnings["history"] = problem


def _with_parents(folder: str, names: Iterable[str]) -> set[str]:
    paths: set[str] = set()
    for name in names:
        while name and folder + name not in paths:
            paths.add(folder + name)
            name = name.rpartition("/")[0]
    return paths
