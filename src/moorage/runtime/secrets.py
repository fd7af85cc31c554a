"""Remembers the secrets that a session has found in files.

Each stays masked for the rest of the session's life, even after its file is renamed or changed. So they are stored with
the root's secrets, and reach the disk before an edit refers to them.
"""

import contextlib
import threading
from collections.abc import Sequence
from pathlib import Path

from moorage.core.errors import MoorageError
from moorage.root import Root
from moorage.store.document import read_json_or, write_json
from moorage.workspace.dotenv_files import DotenvFiles, mentioned_in

MAX_KEPT_MASKS = 2000


def file_of(root: Root, session_id: str) -> Path:
    return root.secrets / "masked" / f"{session_id}.json"


def stored_masks(root: Root, session_id: str) -> list[str]:
    return read_json_or(file_of(root, session_id), list[str], [])


class FileSecrets:
    def __init__(self, root: Root, session_id: str) -> None:
        self._root, self._session_id = root, session_id
        self._files = DotenvFiles()
        self._known: list[str] | None = None  # the oldest first
        self._lock = threading.Lock()

    def find(self, folders: Sequence[str], home: str, arguments: str, *, search: bool) -> list[str]:
        """Return the known masks, plus those of any dotenv file that the calls' `arguments` name. This blocks."""
        words = (home + word[1:] if word.startswith("~/") else word for word in mentioned_in(arguments))
        named = [str(Path(folders[0], word)) for word in (*words, ".git/config")]  # a remote may have a login
        with self._lock:
            known = stored_masks(self._root, self._session_id) if self._known is None else self._known
            if new := self._files.masks(folders, named, search=search) - set(known):
                known = [*known, *sorted(new)][-MAX_KEPT_MASKS:]
                with contextlib.suppress(MoorageError):  # on a full disk they are masked all the same
                    write_json(file_of(self._root, self._session_id), known)
            self._known = known
            return known
