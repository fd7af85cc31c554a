"""Works out what a call would do to files, before anything is written.

If git ignores a file, its contents are stored as private blobs, and its diff shows only the model's own text.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct

from moorage.core.history import HistoryEntry
from moorage.core.permissions import Access
from moorage.store.packing import as_private, digest
from moorage.tools.base import CallContext
from moorage.tools.file_changes import ChangeIntent, diff_of
from moorage.tools.masked_files import MaskedFile, seal
from moorage.tools.overwrite_checks import refuse_broken_notebook, refuse_new_cut_marker
from moorage.tools.read import missing_file_error
from moorage.workspace.errors import ToolError
from moorage.workspace.files import read_whole
from moorage.workspace.gitignore import is_ignored
from moorage.workspace.textfile import TextFile


class CurrentFile(Struct, frozen=True):
    """A file as a call finds it, with the history that the model had when it made the call."""

    path: Path
    content: bytes | None
    is_ignored: bool
    history: Sequence[HistoryEntry]

    def decode(self) -> TextFile:
        if self.content is None:
            raise missing_file_error(self.path)
        return TextFile.decode(self.content)


class Draft:
    """One file's `content` as a call has changed it so far, or None if it is absent. The constructor reads the disk."""

    def __init__(self, path: Path, access: Access, call: CallContext, history: Sequence[HistoryEntry]) -> None:
        self.path = path
        self.name = call.scope.show(path)
        self.before = self.content = read_whole(path)
        self.is_private = is_ignored(path, call.scope.folders)
        self.is_whole = self.before is None  # whether the model gave all of the content
        self.mode: int | None = None
        self.summary = ""
        self.private_diff = ""
        self.history = history
        self._access, self._call = access, call

    def revise(self, change: Callable[[CurrentFile], tuple[bytes, str]], given: object, *, is_whole: bool) -> None:
        """Apply `change`, which returns the new bytes and a summary. `given` is the model's text that it uses."""
        before, masked = self.content, MaskedFile(self.content, self._call.secrets)
        file = CurrentFile(self.path, before if is_whole else masked.content, self.is_private, self.history)
        try:
            after, self.summary = change(file)
            if after != before:
                after = masked.restore(after, given, self.history)
            refuse_new_cut_marker(before, after)
            refuse_broken_notebook(self.path, before, after)
        except ToolError:
            beyond = self._access.beyond
            if beyond and self._call.guard.mode != "full":  # the reason could quote a file not yet approved
                raise ToolError(f"it does not apply to the file as it is. {beyond} Read it first") from None
            raise
        self.content = after
        self.is_whole |= is_whole

    def stored(self) -> tuple[ChangeIntent, list[bytes]]:
        """Return the change, and the blobs that it names."""
        before, after = (None if side is None else self._blob(side) for side in (self.before, self.content))
        change = ChangeIntent(
            path=str(self.path),
            before=None if before is None else digest(before),
            after=None if after is None else digest(after),
            summary=self.summary,
            private_diff=self.diff() if self.is_private else None,
            is_whole=self.is_whole,
            mode=self.mode,
        )
        return change, [blob for blob in (before, after) if blob is not None]

    def diff(self) -> str:
        if not self.is_private:
            return diff_of(self.name, self.before, self.content)
        return "" if self.content == self.before else self.private_diff

    def _blob(self, content: bytes) -> bytes:
        sealed = seal(content, self._call.secrets, self._call.id)
        return as_private(sealed) if self.is_private else sealed
