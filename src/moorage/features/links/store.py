"""This root's links to other machines, and the stops that have yet to reach them.

Both are stored with the root's secrets, so that no token is in the database or its backups.
"""

from pathlib import Path

from msgspec import Struct

from moorage.core.values import Mode
from moorage.store.document import Document
from moorage.store.identity import fingerprint


class SavedLink(Struct, frozen=True, kw_only=True):
    """`is_fenced` says that the machine confirmed that it confines the link's work."""

    key: bytes
    label: str
    addresses: tuple[str, ...]
    token: str
    pairing_id: str
    access: Mode
    expires_at: float
    is_fenced: bool = False
    is_revoked: bool = False

    @property
    def id(self) -> str:
        return fingerprint(self.key)

    def __repr__(self) -> str:
        return f"Link({self.id})"


class PendingStop(Struct, frozen=True):
    """A stop of a turn or, with no ids, the end of the link. It may outlive the session and the link here."""

    link: SavedLink
    since: float
    session_id: str = ""
    turn_id: str = ""


class SavedLinks(Struct):
    links: tuple[SavedLink, ...] = ()
    stops: tuple[PendingStop, ...] = ()


def saved_links(secrets: Path) -> Document[SavedLinks]:
    return Document(secrets / "links.json", SavedLinks, "Remove it, and link each machine again.")
