"""What stands in the composer as a short label: a long paste, an image or an attached file.

A label is text, so it can be moved, deleted and undone. What it stands for is kept in memory while the UI runs,
and on disk while a draft holds the label.
"""

import hashlib
import re
from collections.abc import Mapping

from moorage import protocol as p
from moorage.client import MoorageError
from moorage.core.text import count, one_line
from moorage.recall import DraftFile

FOLD_FROM_LINES = 12
FOLD_FROM_CHARACTERS = 1500
NAME_WIDTH = 40

LABEL = re.compile(r"\[(Pasted|Image|File) [^\[\]\n]{0,60}?#[0-9a-f]{6}]")
_IMAGE_LABEL = re.compile(r"\[Image #[0-9a-f]{6}]")


class Pastes:
    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._files: dict[str, p.Attachment] = {}

    def fold(self, text: str) -> str:
        """Returns a short text as it is."""
        lines = text.rstrip("\n").count("\n") + 1
        if lines < FOLD_FROM_LINES and len(text) < FOLD_FROM_CHARACTERS:
            return text
        size = count(lines, "line") if lines >= FOLD_FROM_LINES else count(len(text), "character")
        label = f"[Pasted {size} #{_tag(text.encode())}]"
        self._texts[label] = text
        return label

    def unfold(self, draft: str) -> str:
        return LABEL.sub(lambda found: self._texts.get(found[0], found[0]), draft)

    def add_image(self, data: bytes) -> str:
        label = f"[Image #{_tag(data)}]"
        self._files[label] = p.Attachment(name="The pasted image", data=data)
        return label

    def add_file(self, file: p.Attachment) -> str:
        name = re.sub(r"[\[\]]", "", one_line(file.name.rpartition("/")[2], NAME_WIDTH))
        label = f"[File {name} #{_tag(file.data)}]"
        self._files[label] = file
        return label

    def files_in(self, draft: str) -> dict[str, DraftFile]:
        files = ((found[0], self._files.get(found[0])) for found in LABEL.finditer(draft))
        return {label: DraftFile(file.name, file.data) for label, file in files if file}

    def add_kept(self, files: Mapping[str, DraftFile]) -> None:
        self._files |= {label: p.Attachment(name=file.name, data=file.data) for label, file in files.items()}

    def restore(self, text: str, images: list[bytes], files: tuple[p.AttachedFile, ...]) -> str:
        """Returns a draft for a message that has come back. Its images take the places of their old labels."""
        labels = [self.add_image(image) for image in images]
        text = _IMAGE_LABEL.sub(lambda _: labels.pop(0) if labels else "", text)
        labels += [self.add_file(p.Attachment(name=file.name, data=file.text.encode())) for file in files]
        return " ".join(filter(None, [text, *labels]))

    def split(self, text: str) -> tuple[str, tuple[p.Attachment, ...]]:
        """Returns the text to send and its files. An image's label stays, to show where it belongs."""
        labels = dict.fromkeys(found[0] for found in LABEL.finditer(text) if found[1] != "Pasted")
        for label in labels:
            if label not in self._files:
                raise MoorageError("usage", f"{label} was not kept when Moorage closed. Delete it, and add it again.")
            if label.startswith("[File"):
                text = re.sub(f" ?{re.escape(label)}", "", text).strip()
        return text, tuple(self._files[label] for label in labels)


def _tag(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:6]
