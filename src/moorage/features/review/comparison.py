"""Compares the files of a session's changes with git: first all of them for a list, and then one for its lines."""

import hashlib
import re
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorage.checkpoints.net_changes import FileHistory, NetChanges
from moorage.checkpoints.patches import MAX_PATCH_INPUT_BYTES, compare_versions, shown_path
from moorage.checkpoints.versions import FileChange
from moorage.core.text import clean, mask
from moorage.features.review.api import ChangedFile, DiffLine, FileDiff, FileStatus, Hunk
from moorage.workspace.git import git_program
from moorage.workspace.line_merge import split_lines

MAX_FILES = 5000
MAX_LINES = 20_000
MAX_DIFF_CHARACTERS = 2_000_000
MAX_LINE_CHARACTERS = 2000

_HEADER = re.compile(rb"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
_NUMSTAT = re.compile(r"([\d-]+)\t([\d-]+)\t(?:\0([^\0]+)\0)?([^\0]+)\0")


class ComparedFile(NamedTuple):
    """`source` is the history that has the old side, which differs from `target` for a renamed file."""

    shown: ChangedFile
    source: FileHistory
    target: FileHistory


class RawHunk(NamedTuple):
    """`old` and `new` select its lines from each side, and `lines` are as git printed them."""

    id: str
    header: bytes
    old: slice
    new: slice
    lines: list[bytes]


def changed_histories(net: NetChanges) -> tuple[FileHistory, ...]:
    return tuple(history for history in net.files.values() if history.before != history.after)


def compare_files(net: NetChanges, cwd: str) -> dict[str, ComparedFile]:
    """Return the changed files by the paths under which they are shown."""
    files: list[ComparedFile] = []
    comparable: dict[str, FileHistory] = {}
    room = MAX_PATCH_INPUT_BYTES
    for history in changed_histories(net):
        sizes = [net.size(version) for version in (history.before, history.after) if version]
        total = sum(size or 0 for size in sizes)
        if history.is_private:
            files.append(_described(history, history, cwd, "It is ignored or private."))
        elif None in sizes or total > room:
            files.append(_described(history, history, cwd, "It is too large to compare, or was not saved."))
        else:
            comparable[shown_path(history.path, cwd).lstrip("/")] = history
            room -= total
    changes = [FileChange(history.path, history.before, history.after) for history in comparable.values()]
    counted = compare_versions(changes, cwd, net.contents, git_program(cwd), "-M", "--numstat", "-z", read=net.read)
    for added, removed, old_name, name in _NUMSTAT.findall(counted.decode(errors="surrogateescape")):
        file = _described(comparable[old_name or name], comparable[name], cwd)
        counts = {"is_binary": True} if added == "-" else {"added": int(added), "removed": int(removed)}
        files.append(file._replace(shown=replace(file.shown, **counts)))
    return {file.shown.path: file for file in sorted(files, key=lambda file: file.shown.path)}


def _described(source: FileHistory, target: FileHistory, cwd: str, note: str = "") -> ComparedFile:
    before, after = source.before, target.after
    status: FileStatus = "new" if before is None else "deleted" if after is None else "modified"
    notes = [note, "It also has edits that someone else made between the session's." * bool(target.clean_from)]
    if before and after and (before.mode ^ after.mode) & stat.S_IXUSR and before.is_file and after.is_file:
        notes.append("It is now executable." if after.mode & stat.S_IXUSR else "It is no longer executable.")
    if after and not after.is_file:
        notes.append("It is a symbolic link.")
    # A hash of a private file would let a caller test guesses of its content.
    contents = len(target.versions) if target.is_private else (before, after)
    shown = ChangedFile(
        path=clean(shown_path(target.path, cwd)),
        status=status if source is target else "renamed",
        old_path=None if source is target else clean(shown_path(source.path, cwd)),
        note=" ".join(filter(None, notes)),
        version=_digest(repr(contents).encode()),
    )
    return ComparedFile(shown, source, target)


def raw_hunks(net: NetChanges, file: ComparedFile, cwd: str) -> list[RawHunk]:
    if not (file.shown.added or file.shown.removed):
        return []
    before, after = file.source.before, file.target.after
    if before and after:
        before = replace(before, mode=after.mode)  # git would split the change from a file to a link in two
    change = FileChange(file.target.path, before, after)
    groups: list[list[bytes]] = []
    for line in split_lines(compare_versions([change], cwd, net.contents, git_program(cwd), "-p", read=net.read)):
        if line.startswith(b"@@ "):
            groups.append([line])
        elif groups:
            groups[-1].append(line)
    hunks = []
    repeats: Counter[str] = Counter()
    for header, *lines in groups:
        found = _HEADER.match(header)
        assert found is not None
        name = _digest(b"".join(lines))
        repeats[name] += 1
        spans = (_span(*found.group(1, 2)), _span(*found.group(3, 4)))
        hunks.append(RawHunk(f"{name}-{repeats[name]}", header, *spans, lines))
    return hunks


def file_diff(net: NetChanges, file: ComparedFile, cwd: str, secrets: Sequence[str]) -> FileDiff:
    hunks = []
    shown = omitted = characters = 0
    for raw in raw_hunks(net, file, cwd):
        lines = []
        for line in _numbered(raw):
            if shown >= MAX_LINES or characters >= MAX_DIFF_CHARACTERS:
                omitted += 1
                continue
            lines.append(replace(line, text=_cut(mask(line.text, secrets))))
            shown += 1
            characters += len(lines[-1].text)
        if lines:
            hunks.append(Hunk(id=raw.id, header=_header(raw, secrets), lines=tuple(lines)))
    return FileDiff(file=file.shown, hunks=tuple(hunks), omitted_lines=omitted)


def without_hunk(net: NetChanges, file: ComparedFile, hunk: RawHunk) -> bytes:
    """Return the new side of a file that has both sides, with one hunk taken back."""
    old, new = (split_lines(net.read(side.content)) for side in (file.source.before, file.target.after) if side)
    new[hunk.new] = old[hunk.old]
    return b"".join(new)


def _numbered(hunk: RawHunk) -> Iterator[DiffLine]:
    old, new = hunk.old.start, hunk.new.start
    for line, following in zip(hunk.lines, [*hunk.lines[1:], b""], strict=True):
        if (mark := line[:1]) != b"\\":
            old += mark != b"+"
            new += mark != b"-"
            yield DiffLine(
                text=line[1:].decode(errors="replace").removesuffix("\n").removesuffix("\r"),
                old=None if mark == b"+" else old,
                new=None if mark == b"-" else new,
                lacks_newline=following.startswith(b"\\"),
            )


def _header(hunk: RawHunk, secrets: Sequence[str]) -> str:
    """Git cuts the line that it adds to a header, perhaps within a secret. The ellipsis lets that part be masked."""
    return mask(hunk.header.decode(errors="replace").rstrip() + "…", secrets).removesuffix("…")


def _cut(text: str) -> str:
    return text if len(text) <= MAX_LINE_CHARACTERS else text[: MAX_LINE_CHARACTERS - 1] + "…"


def _span(first: bytes, count: bytes | None) -> slice:
    length = 1 if count is None else int(count)
    start = int(first) - bool(length)
    return slice(start, start + length)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
