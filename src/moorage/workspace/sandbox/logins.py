"""Lets git log in over HTTP with no password inside the sandbox.

Git gets a dummy password, and the proxy swaps in the real login in requests for that one repository. To read those
requests over TLS, each sandbox has its own certificate authority, which only that session's git trusts.
"""

import asyncio
import base64
import contextlib
import datetime
import ipaddress
import os
import re
import ssl
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakSet

from moorage.workspace.sandbox.host_channel import HostChannel
from moorage.workspace.sandbox.policy import LOOPBACK

if TYPE_CHECKING:
    from cryptography import x509

MAX_LOGINS = 64
VALID_DAYS = 300
BUNDLE = "authorities.pem"


class Login(NamedTuple):
    host: str
    port: int
    is_tls: bool
    repository: str
    dummy: str  # these two are "user:password"
    real: str
    key: str  # of the command that asked

    def put_into(self, path: str, headers: list[str]) -> list[str]:
        is_within = re.fullmatch(rf"/{re.escape(self.repository)}(\.git)?(/[\w-][\w.-]*)*/?(\?[\w=&-]*)?", path)
        hosts = {line[5:].strip().lower() for line in headers if line.lower().startswith("host:")}
        named = f"[{self.host}]" if ":" in self.host else self.host
        if not (is_within and hosts <= {named, f"{named}:{self.port}"}):
            return headers
        dummy_header, real = (f"Basic {base64.b64encode(pair.encode()).decode()}" for pair in (self.dummy, self.real))
        return [
            f"Authorization: {real}" if line.lower() == f"authorization: {dummy_header}".lower() else line
            for line in headers
        ]


class Logins:
    def __init__(self, folder: Path, channel: HostChannel) -> None:
        self._folder, self._channel = folder, channel
        self._logins: list[Login] = []
        self._tunnels: dict[tuple[str, int], WeakSet[asyncio.StreamWriter]] = {}
        self._authority: _Authority | None = None
        self._trusted = ""
        self._client: ssl.SSLContext | None = None
        self._preparing = asyncio.Lock()

    def at(self, host: str, port: int) -> list[Login]:
        return [login for login in self._logins if _address(login.host, login.port) == _address(host, port)]

    def note_tunnel(self, host: str, port: int, client: asyncio.StreamWriter) -> None:
        if self._channel.policy["lendsLogins"]:
            self._tunnels = {address: clients for address, clients in self._tunnels.items() if clients}
            self._tunnels.setdefault(_address(host, port), WeakSet()).add(client)

    async def lend(self, login: Login) -> None:
        """Register a login, and close the open tunnel, through which git would send the dummy password unreplaced."""
        await self.prepare()
        is_first = not self.at(login.host, login.port)
        self._logins = [*self._logins[1 - MAX_LOGINS :], login]
        for client in list(self._tunnels.pop(_address(login.host, login.port), ())) if is_first else ():
            client.transport.abort()
        await asyncio.sleep(0)

    async def prepare(self) -> None:
        """Write the bundle of certificate authorities that git is told to trust."""
        async with self._preparing:
            if self._authority is None and self._channel.policy["lendsLogins"]:
                self._trusted = await asyncio.to_thread(_trusted, self._channel.policy["authorities"])
                self._authority = await asyncio.to_thread(_Authority)
                (self._folder / "tools" / BUNDLE).write_text(f"{self._trusted}\n{self._authority.certificate}")

    def as_server(self, host: str) -> ssl.SSLContext:
        assert self._authority is not None
        context, file = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self._folder / "server.pem"
        file.write_bytes(self._authority.issue(host))
        try:
            context.load_cert_chain(file)
        finally:
            file.unlink()
        return context

    async def as_client(self) -> ssl.SSLContext:
        async with self._preparing:
            if self._client is None:
                self._client = await asyncio.to_thread(ssl.create_default_context, cadata=self._trusted or None)
        return self._client


class _Authority:
    def __init__(self) -> None:
        from cryptography import x509
        from cryptography.hazmat.primitives import serialization
        from cryptography.hazmat.primitives.asymmetric import ec

        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = f"Moorage sandbox {os.urandom(4).hex()}"
        self._private = self._key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        self.certificate = self._certify(self._name, x509.BasicConstraints(ca=True, path_length=0)).decode()

    def issue(self, host: str) -> bytes:
        """Return a server certificate for the host, followed by its key."""
        from cryptography import x509

        name: x509.GeneralName = x509.DNSName(host)
        with contextlib.suppress(ValueError):
            name = x509.IPAddress(ipaddress.ip_address(host))
        return self._certify("server", x509.SubjectAlternativeName([name])) + self._private

    def _certify(self, subject: str, extension: "x509.ExtensionType") -> bytes:
        from cryptography import x509
        from cryptography.hazmat.primitives import hashes, serialization

        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        issuer, holder = (x509.Name.from_rfc4514_string(f"CN={name}") for name in (self._name, subject))
        builder = x509.CertificateBuilder(
            issuer, holder, self._key.public_key(), x509.random_serial_number(), now - day, now + VALID_DAYS * day
        )
        signed = builder.add_extension(extension, critical=False).sign(self._key, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM)


def _address(host: str, port: int) -> tuple[str, int]:
    return "localhost" if host in LOOPBACK else host, port


def _trusted(own: list[str]) -> str:
    """Return the certificates of the system's authorities, and of the user's `own`."""
    usual = (ssl.get_default_verify_paths().cafile, "/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/cert.pem")
    texts = []
    for path in filter(None, (*usual, *own)):
        with contextlib.suppress(OSError):
            texts.append(Path(path).read_text(errors="replace"))
    found = re.findall(r"-----BEGIN CERTIFICATE-----[A-Za-z\d+/=\s]+-----END CERTIFICATE-----", "\n".join(texts))
    return "\n".join(dict.fromkeys(found))
