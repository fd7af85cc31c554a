"""Changes many files atomically, whatever fails and whichever process dies.

New contents are first written under spare names, which is the only step that needs disk space. Then files are swapped
by renaming, and the old ones stay under spare names until the caller has recorded the move. An intent file in the root
lists the steps, and its suffix says whether renaming may have begun. So any host can roll a move back from any point.
"""

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from moorage.checkpoints.contents import ContentStore
from moorage.checkpoints.coverage import SPARE_PREFIX
from moorage.checkpoints.database import from_json, to_json
from moorage.checkpoints.folders import OpenFolders
from moorage.checkpoints.versions import Version, is_linked, parent_and_name, stamp_of
from moorage.core.ids import new_id
from moorage.store.disk import replace_file, sync
from moorage.workspace.errors import ToolError
from moorage.workspace.files import closing, readable

MAX_SINGLE_SYNCS = 64  # with more files than this, syncing their whole file system is quicker

_PATH_CHANGED = (FileExistsError, FileNotFoundError, NotADirectoryError)
_UNOPENABLE = (FileNotFoundError, NotADirectoryError, PermissionError)
_IS_ROOT = os.geteuid() == 0  # root gives a new file the owner of the old one, or of its folder


class MoveStep(Struct, array_like=True, gc=False):
    """Replaces `old` with `new`, where None means no file. The old file must still match `stamp`."""

    path: str
    old: Version | None
    new: Version | None
    stamp: str = ""
    placed: str = ""  # the stamp of the new file

    @property
    def is_chmod(self) -> bool:
        return self.new is not None and self.new.has_content_of(self.old)


class _Intent(Struct):
    request: str
    steps: list[MoveStep]


class Move:
    """`request` is the caller's own text, which tells the next host what an unfinished move was for."""

    def __init__(self, file: Path, request: str, steps: Sequence[MoveStep]) -> None:
        self.request = request
        self.steps = sorted(steps, key=lambda step: step.path)
        self._file = file
        self._folders = OpenFolders()
        self._replacing = [step for step in self.steps if not step.is_chmod]
        self._old_names: dict[str, str] = {}  # the spare path of each old version
        self._new_names: dict[str, str] = {}  # the spare path of each new version
        self._inside: set[str] = set()  # these are written inside a new folder, and arrive with it
        self._name_spares()

    @classmethod
    def new(cls, home: Path, request: str, steps: Sequence[MoveStep]) -> "Move":
        return cls(home / f"{new_id(8)}.staging", request, steps)

    @classmethod
    def unfinished(cls, home: Path) -> list["Move"]:
        for half_written in home.glob(".*"):
            half_written.unlink()
        files = [*home.glob("*.staging"), *home.glob("*.swapping")]
        intents = {file: from_json(file.read_bytes(), _Intent) for file in files}
        return [cls(file, intent.request, intent.steps) for file, intent in intents.items()]

    def perform(self, contents: ContentStore, when_staged: Callable[[], None]) -> None:
        """Make the change, or raise with nothing changed. The caller must then call `finish` or `roll_back`."""
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._write_intent()
        try:
            with self._folders:
                self._stage(contents)
                when_staged()
                self._write_intent()
                self._set_stage("swapping")
                self._swap()
        except BaseException:
            self.roll_back()
            raise

    def finish(self) -> None:
        """Remove the old versions, and then the intent file."""
        with self._folders:
            for step in self._replacing:
                with contextlib.suppress(OSError):
                    if step.old and self._is_as_saved(step):
                        self._remove(self._old_names[step.path], step.old)
        self._file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self._file.parent.rmdir()

    def roll_back(self) -> None:
        """Restore the old files. A new file that someone has since edited stays, with its old version in the trash."""
        with self._folders:
            if self._file.suffix == ".swapping":
                self._make_folders_writable((step.path, step.new) for step in self.steps)
                for step in reversed(self._replacing):
                    with contextlib.suppress(OSError):
                        self._remove_new(step)
                self._folders.close()
                for step in self._replacing:  # any other failure leaves the intent file for the next host
                    with _errors_about(step.path), contextlib.suppress(*_PATH_CHANGED):
                        self._restore_old(step)
                with contextlib.suppress(OSError):
                    self._set_stage("staging")
            for step in reversed(self.steps):
                if step.new and not step.is_chmod:
                    self._remove(self._new_names[step.path], step.new)
                if step.old and (step.is_chmod or step.old.is_folder):
                    with contextlib.suppress(OSError):
                        self._chmod(step.path, step.old.mode)
        self.finish()

    def _name_spares(self) -> None:
        """Put each spare name in the nearest folder above its path that the move neither creates nor removes."""
        prefix = f"{SPARE_PREFIX}{self._file.stem}"
        anchors = dict[str, str]()
        for number, step in enumerate(self._replacing):
            parent, _, name = step.path.rpartition("/")
            anchor = anchors[step.path] = anchors.get(parent, parent)
            if step.old:
                self._old_names[step.path] = f"{anchor}/{prefix}-{number}.old"
            if step.new and parent in self._new_names:
                self._inside.add(step.path)
                self._new_names[step.path] = f"{self._new_names[parent]}/{name}"
            elif step.new:
                self._new_names[step.path] = f"{anchor}/{prefix}-{number}.new"

    def _stage(self, contents: ContentStore) -> None:
        self._make_folders_writable((step.path, step.old) for step in self.steps)
        staged = [step for step in self._replacing if step.new]
        syncs_each = len(staged) <= MAX_SINGLE_SYNCS or sys.platform != "linux"
        for step in staged:
            with _errors_about(step.path):
                self._write_spare(step, contents, syncs=syncs_each)
        self._sync_folders_of(self._new_names.values(), whole=not syncs_each)

    def _write_spare(self, step: MoveStep, contents: ContentStore, *, syncs: bool) -> None:
        assert step.new is not None
        replaced = self._folders.look(step.path) if step.old and _IS_ROOT else None
        folder, name = self._folders.locate(self._new_names[step.path])
        if step.new.is_folder:
            os.mkdir(name, 0o700, dir_fd=folder)
        elif not step.new.is_file:
            os.symlink(contents.read(step.new.content), os.fsencode(name), dir_fd=folder)
        elif is_linked(step.new.content):
            os.link(contents.folder / step.new.content, name, dst_dir_fd=folder)
            self._chmod(self._new_names[step.path], step.new.mode)
        else:
            with closing(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)) as descriptor:
                contents.write(step.new.content, descriptor)
                os.fchmod(descriptor, stat.S_IMODE(step.new.mode))
                if syncs:
                    os.fsync(descriptor)
        if _IS_ROOT and not is_linked(step.new.content) and (owner := replaced or os.fstat(folder)).st_uid:
            os.chown(name, owner.st_uid, owner.st_gid, dir_fd=folder, follow_symlinks=False)
        step.placed = stamp_of(os.lstat(name, dir_fd=folder))

    def _swap(self) -> None:
        renamed = [step for step in self._replacing if step.path not in self._inside]
        for step in reversed(renamed):  # a folder's files go before the folder
            if step.old and (step.new is None or step.old.is_folder):
                with _errors_about(step.path):
                    self._set_aside(step)
        self._folders.close()
        for step in renamed:
            if step.new:
                with _errors_about(step.path):
                    if step.old and not step.old.is_folder:
                        self._set_aside(step)
                    self._rename(self._new_names[step.path], step.path)
        for step in reversed(self.steps):
            if step.new and (step.new.is_folder or step.path not in self._new_names):
                with _errors_about(step.path):
                    self._chmod(step.path, step.new.mode)
        self._sync_folders_of([step.path for step in renamed], whole=False)

    def _set_aside(self, step: MoveStep) -> None:
        self._rename(step.path, self._old_names[step.path])
        if not self._is_as_saved(step):
            raise FileExistsError

    def _is_as_saved(self, step: MoveStep) -> bool:
        """Whether what was set aside is the file that the plan saved, or an empty folder."""
        if (info := self._folders.look(spare := self._old_names[step.path])) is None:
            return False
        return not self._folders.list(spare) if stat.S_ISDIR(info.st_mode) else stamp_of(info) == step.stamp

    def _remove_new(self, step: MoveStep) -> None:
        """Remove a path only if this move put it there. A folder must be empty by now."""
        if step.new and (info := self._folders.look(step.path)):
            is_folder = stat.S_ISDIR(info.st_mode)
            if step.placed.startswith(f"{info.st_ino}-") if is_folder else step.placed == stamp_of(info):
                self._remove(step.path, step.new)

    def _restore_old(self, step: MoveStep) -> None:
        if step.old and self._folders.look(spare := self._old_names[step.path]):
            self._rename(spare, step.path)

    def _rename(self, source: str, target: str) -> None:
        if self._folders.look(target):
            raise FileExistsError
        self._folders.rename(source, target)

    def _make_folders_writable(self, versions: Iterable[tuple[str, Version | None]]) -> None:
        """Make the folders that the move changes writable until it ends."""
        for path, version in versions:
            if version and version.is_folder and version.mode & stat.S_IRWXU != stat.S_IRWXU:
                with contextlib.suppress(OSError):
                    self._chmod(path, version.mode | stat.S_IRWXU)

    def _chmod(self, path: str, mode: int) -> None:
        folder, name = self._folders.locate(path)
        if stat.S_IFMT(os.lstat(name, dir_fd=folder).st_mode) != stat.S_IFMT(mode):
            raise FileExistsError
        os.chmod(name, stat.S_IMODE(mode), dir_fd=folder, follow_symlinks=False)

    def _remove(self, path: str, version: Version) -> None:
        with contextlib.suppress(OSError):
            folder, name = self._folders.locate(path)
            (os.rmdir if version.is_folder else os.unlink)(name, dir_fd=folder)

    def _sync_folders_of(self, paths: Iterable[str], *, whole: bool) -> None:
        """Sync the parent folders of these paths or, if `whole`, their entire file systems."""
        synced = set()
        for path in {parent_and_name(path)[0] for path in paths}:
            with _errors_about(path), contextlib.suppress(*_UNOPENABLE), readable(self._folders.get(path)) as folder:
                if not whole:
                    with contextlib.suppress(OSError):  # some file systems cannot sync a folder
                        os.fsync(folder)
                elif (device := os.fstat(folder).st_dev) not in synced:
                    synced.add(device)
                    _sync_file_system(folder)

    def _write_intent(self) -> None:
        with _errors_about(str(self._file.parent)):
            replace_file(self._file, to_json(_Intent(self.request, self.steps)).encode())

    def _set_stage(self, stage: Literal["staging", "swapping"]) -> None:
        self._file = self._file.rename(self._file.with_suffix(f".{stage}"))
        sync(self._file.parent)


def _sync_file_system(descriptor: int) -> None:
    import ctypes

    if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
        raise OSError(code := ctypes.get_errno(), os.strerror(code))


@contextlib.contextmanager
def _errors_about(path: str) -> Iterator[None]:
    try:
        yield
    except _PATH_CHANGED:
        raise ToolError(f"{path} changed just now") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise ToolError(f"the disk that holds {path} is full") from None
        raise ToolError(f"{path} could not be written: {(error.strerror or str(error)).lower()}") from None
