"""Works out what some turns did to each file in all, without what anyone else did to it between their changes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from moorage.checkpoints.contents import ContentStore
from moorage.checkpoints.patches import MAX_COMPARED_BYTES
from moorage.checkpoints.versions import FileChange, Version, blob_name, is_linked
from moorage.workspace.line_merge import merge_lines


class FileHistory(Struct, frozen=True):
    """`versions` are the file before the first change, and after each. None means no file.

    Each version holds all the edits that others made before the last change, so two of them differ only by the turns'
    own. Where the edits overlap, that holds only for the versions from `clean_from` on. `changes` are as they were
    recorded, so someone else edited the file wherever one does not start from the last.
    """

    path: str
    versions: tuple[Version | None, ...]
    is_private: bool = False
    clean_from: int = 0
    changes: tuple[FileChange, ...] = ()

    @property
    def before(self) -> Version | None:
        return self.versions[0]

    @property
    def after(self) -> Version | None:
        return self.versions[-1]


class NetChanges:
    """`files` has the history of each path. `unsure` are the paths that the turns may or may not have changed."""

    def __init__(
        self, changes: Iterable[FileChange], contents: ContentStore, may_show: Callable[[str], bool], *, is_whole: bool
    ) -> None:
        self.contents = contents
        self.is_whole = is_whole
        self.unsure: set[str] = set()
        self._merged: dict[str, bytes] = {}  # the contents that no file ever had
        runs: defaultdict[str, list[FileChange]] = defaultdict(list)
        for change in changes:
            before, after = (None if side and side.is_folder else side for side in (change.before, change.after))
            if before != after and change.is_sure:
                runs[change.path].append(FileChange(change.path, before, after, change.is_private, change.at))
            elif before != after:
                self.unsure.add(change.path)
        self.files = {path: self._history(run, may_show) for path, run in sorted(runs.items())}

    def size(self, version: Version) -> int | None:
        """Return the size of a version that can be compared, or None if it is too large or was not saved."""
        if version.content in self._merged:
            return len(self._merged[version.content])
        size = None if is_linked(version.content) else self.contents.size(version.content)
        return None if size is None or size > MAX_COMPARED_BYTES else size

    def read(self, name: str) -> bytes:
        return self._merged[name] if name in self._merged else self.contents.read(name)

    def _history(self, run: Sequence[FileChange], may_show: Callable[[str], bool]) -> FileHistory:
        versions = [run[-1].after]
        clean_from = 0
        for number, change in reversed(list(enumerate(run, 1))):
            if versions[-1] == change.after:
                versions.append(change.before)
            else:
                merged = self._without(versions[-1], change)
                versions.append(merged or change.before)
                clean_from = clean_from or (0 if merged else number)
        path = run[0].path
        is_private = any(change.is_private for change in run) or not may_show(path)
        return FileHistory(path, tuple(reversed(versions)), is_private, clean_from, tuple(run))

    def _without(self, version: Version | None, change: FileChange) -> Version | None:
        """Take a change out of a later version. Return None if that cannot be done."""
        sides = [side for side in (change.after, change.before, version) if side and side.is_file]
        if len(sides) < 3 or None in map(self.size, sides):
            return None
        after, before, later = sides
        if (data := merge_lines(*(self.read(side.content) for side in sides))) is None:
            return None
        self._merged[name := blob_name(data)] = data
        return Version(later.mode if before.mode == after.mode else before.mode, name)
