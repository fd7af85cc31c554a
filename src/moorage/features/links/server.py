"""The called machine's side of a link: decrypts a request, identifies its sender, and encrypts the reply.

A temporary failure is raised instead, so the caller sees an unreachable machine and tries again.
"""

import asyncio
from collections.abc import Callable, Mapping

import msgspec

from moorage import protocol as op
from moorage.core.text import clean, one_line
from moorage.core.values import Failure, Origin
from moorage.features.links import channel, wire
from moorage.features.links.hosted_sessions import HostedSessions
from moorage.features.links.machines import LinkedMachines
from moorage.plugin import MoorageError, ToolError
from moorage.protocol.pairing import MAX_LABEL_CHARACTERS
from moorage.runtime.pairing import LINK, Pairing
from moorage.runtime.services import Services
from moorage.store.database import StoreError


class LinkServer:
    def __init__(
        self, services: Services, machines: LinkedMachines, hosted: HostedSessions, on_link: Callable[[str], None]
    ) -> None:
        self._services, self._machines, self._hosted, self._on_link = services, machines, hosted, on_link

    async def receive(self, request: op.LinkReceive) -> op.SealedReply:
        if self._services.activity.is_draining:
            raise MoorageError("host_draining", "The host is stopping. Try again.")
        kind, identity = await channel.load_exchange(), await self._machines.identity()
        try:
            exchange = kind.unseal(request.seal, identity.private)
            plain = None if request.body is None else exchange.decrypt(request.body, channel.REQUEST_LABEL)
        except ValueError:
            raise MoorageError("unauthorized", "The request is not encrypted to this machine's key.") from None
        reply: wire.RemoteResponse[object]
        try:
            token = None if request.is_sign_in else exchange.token
            reply = wire.RemoteResponse(await self._serve(token, plain, request.environment or {}))
        except StoreError:
            raise
        except MoorageError as error:
            reply = wire.RemoteResponse(error=Failure(code=error.code, message=error.message))
        except (ToolError, OSError) as problem:
            reply = wire.RemoteResponse(error=Failure(code="link_failed", message=clean(f"{problem}.")))
        body = await asyncio.to_thread(exchange.encrypt, msgspec.msgpack.encode(reply), channel.REPLY_LABEL)
        return op.SealedReply(body=body, is_refusal=reply.error is not None)

    async def _serve(self, token: str | None, plain: bytes | None, environment: Mapping[str, str]) -> object:
        pairings = self._services.feature(Pairing)
        pairing = None if token is None else await pairings.of_link(token)
        try:
            kind = wire.SignedInRequest if pairing else wire.AnonymousRequest
            asked = wire.Ping() if plain is None else msgspec.msgpack.decode(plain, type=kind)
        except (ValueError, msgspec.DecodeError, RecursionError):
            message = "A link cannot ask for that. Upgrade Moorage on both machines."
            raise MoorageError("incompatible", message) from None
        if isinstance(asked, wire.Ping):
            return op.Done()
        if pairing is None:
            return await self._sign_in(asked)
        if isinstance(asked, wire.SignOut):
            await pairings.end(pairing.id)
            return op.Done()
        origin = Origin(pairing_id=pairing.id, label=pairing.label, access=pairing.access)
        result = await self._hosted.serve(origin, asked, environment)
        await pairings.find(pairing.id)  # it may have been revoked meanwhile
        return result

    async def _sign_in(self, asked: wire.RedeemCode) -> wire.SignedIn:
        label, own = one_line(asked.label, MAX_LABEL_CHARACTERS) or "Unnamed", await self._machines.label()
        finish = op.PairingFinish(code=asked.code, token=asked.token, label=label, kind=LINK)
        pairing = await self._services.feature(Pairing).finish(finish, asked.access)
        self._on_link(pairing.id)
        seconds = max(0.0, pairing.expires_at - self._services.clock.now())
        return wire.SignedIn(pairing_id=pairing.id, label=own, access=pairing.access, seconds=seconds, is_fenced=True)
