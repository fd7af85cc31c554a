"""Web Push: the browsers that have asked for it, and the encrypted message that each one's push service is sent.

A subscription belongs to a pairing, and ends with it. The host posts only to the browser makers' push services and to
those that the owner lists, so that a paired device cannot make it call any other address.
"""

import asyncio
from collections.abc import Collection
from pathlib import Path

from msgspec import Struct

from moorage.core.errors import MoorageError
from moorage.features.notify.api import PushSubscribe
from moorage.store.document import Document

KEPT_SECONDS = 4 * 3600  # by the push service, for a phone that is out of reach
CONTACT = "moorage@example.com"  # push services demand an address, and the owner's is none of their business

_SERVICES = (".fcm.googleapis.com", ".push.services.mozilla.com", ".push.apple.com", ".notify.windows.com")


class _PushFile(Struct):
    """The keys are in PEM, but for `browser_key`. The subscriptions are under their pairings' ids."""

    private_key: str = ""
    public_key: str = ""
    browser_key: str = ""
    subscriptions: dict[str, PushSubscribe] = {}


class PushSubscriptions:
    def __init__(self, file: Path) -> None:
        self._file = Document(file, _PushFile, "Remove it, and turn notifications on again on each device.")

    async def by_pairing(self) -> dict[str, PushSubscribe]:
        return (await self._file.read()).subscriptions

    async def browser_key(self) -> str:
        async with self._file.editing() as stored:
            if not stored.browser_key:
                stored.private_key, stored.public_key, stored.browser_key = await asyncio.to_thread(_new_keys)
        return stored.browser_key

    async def add(self, pairing_id: str, subscription: PushSubscribe, other_services: Collection[str]) -> None:
        check_endpoint(subscription.endpoint, other_services)
        await self.browser_key()
        try:
            await self.request_for(subscription, b"")
        except ValueError:
            raise MoorageError("invalid_request", "That is not the address and keys of a push subscription.") from None
        async with self._file.editing() as stored:  # a browser that pairs again keeps its endpoint
            others = {key: old for key, old in stored.subscriptions.items() if old.endpoint != subscription.endpoint}
            stored.subscriptions = others | {pairing_id: subscription}

    async def remove(self, pairing_ids: Collection[str]) -> None:
        async with self._file.editing() as stored:
            stored.subscriptions = {key: kept for key, kept in stored.subscriptions.items() if key not in pairing_ids}

    async def request_for(self, subscription: PushSubscribe, message: bytes) -> tuple[bytes, dict[str, str]]:
        """Returns the body and headers to post. Only that browser can read the body."""
        return await asyncio.to_thread(_encrypt, await self._file.read(), subscription, message)


def check_endpoint(endpoint: str, other_services: Collection[str]) -> None:
    if any(endpoint.startswith(f"{service.rstrip('/')}/") for service in other_services):
        return
    scheme, _, rest = endpoint.partition("://")
    name = rest.partition("/")[0]
    is_plain_name = name.isascii() and name.replace(".", "").replace("-", "").isalnum()
    if not (scheme == "https" and is_plain_name and f".{name}".endswith(_SERVICES)):
        how = "If it is your browser's, add its address to the `services` of [push]."
        raise MoorageError("invalid_request", f"{name[:100]} is not a push service that Moorage knows. {how}")


def _new_keys() -> tuple[str, str, str]:
    from webpush.vapid import VAPID  # it imports pydantic, which is slow

    private_key, public_key, browser_key = VAPID.generate_keys()
    return private_key.decode(), public_key.decode(), browser_key


def _encrypt(keys: _PushFile, to: PushSubscribe, message: bytes) -> tuple[bytes, dict[str, str]]:
    from webpush import WebPush
    from webpush.types import WebPushSubscription

    sender = WebPush(keys.private_key.encode(), keys.public_key.encode(), subscriber=CONTACT, ttl=KEPT_SECONDS)
    receiver = {"endpoint": to.endpoint, "keys": {"auth": to.auth, "p256dh": to.p256dh}}
    made = sender.get(message, WebPushSubscription.model_validate(receiver))
    headers = {name: str(value) for name, value in made.headers.items()}
    return made.encrypted, headers | {"content-type": "application/octet-stream", "urgency": "high"}
