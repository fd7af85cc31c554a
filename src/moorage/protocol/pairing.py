"""The operations on pairings: the credentials with which callers come in through a gateway.

Codes and tokens must not end up in a receipt, so the operations that carry them are not commands.
"""

from typing import Annotated

from msgspec import Meta

from moorage.core.values import MAX_TIMEOUT_SECONDS, Mode, Value
from moorage.protocol.base import Command, Done, Id, Operation

CODE_SECONDS = 300
DEFAULT_PAIRING_SECONDS = 30 * 86400
MAX_CODE_CHARACTERS = 200
MAX_LABEL_CHARACTERS = 80
MAX_TOKEN_CHARACTERS = 200
UNPAIRED = "local:"  # starts the id of a caller on this machine, which has limited access and needs no pairing

Token = Annotated[str, Meta(max_length=MAX_TOKEN_CHARACTERS)]


class PairingInfo(Value, frozen=True, kw_only=True):
    """`kind` is device, mcp (made by OAuth) or link (another machine). `label` is what the caller calls itself."""

    id: str
    label: str
    kind: str
    access: Mode
    created_at: float
    expires_at: float


class PairingCode(Value, frozen=True, kw_only=True):
    code: str
    access: Mode
    expires_at: float


class PairingBegin(Operation[PairingCode], frozen=True, kw_only=True):
    """A code that works once, for five minutes. The pairing that it makes lasts for `seconds`."""

    operation = "pairing.begin"
    access = "local"
    mode: Mode = "auto"
    seconds: Annotated[float, Meta(gt=0, le=MAX_TIMEOUT_SECONDS)] = DEFAULT_PAIRING_SECONDS


class PairingFinish(Operation[PairingInfo], frozen=True, kw_only=True):
    """Exchanges a code for a random `token` that the gateway chose. Sent again with that token, it succeeds again."""

    operation = "pairing.finish"
    access = "local"
    code: Annotated[str, Meta(max_length=MAX_CODE_CHARACTERS)]
    token: Annotated[Token, Meta(min_length=32)]
    label: Annotated[str, Meta(max_length=MAX_LABEL_CHARACTERS)]
    kind: Id = "device"


class PairingCheck(Operation[PairingInfo], frozen=True, kw_only=True):
    """The pairing that a token belongs to, or `unauthorized`."""

    operation = "pairing.check"
    access = "local"
    token: Token


class Pairings(Value, frozen=True, kw_only=True):
    pairings: tuple[PairingInfo, ...]


class PairingList(Operation[Pairings], frozen=True):
    """The pairings that are still valid, the oldest first."""

    operation = "pairing.list"
    access = "owner"


class PairingRevoke(Command[Done], frozen=True, kw_only=True):
    """Ends a pairing, by its id or a unique prefix, and its connections. With none, ends them all and every code."""

    operation = "pairing.revoke"
    access = "owner"
    pairing_id: Id | None


class PairingRequest(Value, frozen=True, kw_only=True):
    """The body of a gateway's `POST /pair`."""

    code: str
    label: str = ""


class Paired(Value, frozen=True, kw_only=True):
    """The response to `POST /pair`, which is the only one that contains the token."""

    token: str
    pairing: PairingInfo
