"""Git's logins over HTTP, with no password in the sandbox.

Git is given a stand-in, and the proxy puts the real login in its place in requests for that one repository. To read
those over TLS, the berth has a certificate authority of its own, which only this session's git trusts.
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
    stand_in: str  # these two are "user:password"
    real: str
    key: str  # of the command that asked

    def put_into(self, path: str, headers: list[str]) -> list[str]:
        is_within = re.fullmatch(rf"/{re.escape(self.repository)}(\.git)?(/[\w-][\w.-]*)*/?(\?[\w=&-]*)?", path)
        hosts = {line[5:].strip().lower() for line in headers if line.lower().startswith("host:")}
        named = f"[{self.host}]" if ":" in self.host else self.host
        if not (is_within and hosts <= {named, f"{named}:{self.port}"}):
            return headers
        lent, real = (f"Basic {base64.b64encode(pair.encode()).decode()}" for pair in (self.stand_in, self.real))
        return [
            f"Authorization: {real}" if line.lower() == f"authorization: {lent}".lower() else line for line in headers
        ]


class Logins:
    def __init__(self, folder: Path, gate: HostChannel) -> None:
        self._folder, self._gate = folder, gate
        self._logins: list[Login] = []
        self._tunnels: dict[tuple[str, int], WeakSet[asyncio.StreamWriter]] = {}
        self._authority: _Authority | None = None
        self._trusted = ""
        self._preparing = asyncio.Lock()

    def at(self, host: str, port: int) -> list[Login]:
        return [login for login in self._logins if _place(login.host, login.port) == _place(host, port)]

    def note_tunnel(self, host: str, port: int, client: asyncio.StreamWriter) -> None:
        if self._gate.policy["lendsLogins"]:
            self._tunnels = {place: clients for place, clients in self._tunnels.items() if clients}
            self._tunnels.setdefault(_place(host, port), WeakSet()).add(client)

    async def lend(self, login: Login) -> None:
        """Git would send the stand-in down the connection that was just refused, so that one is closed."""
        await self.prepare()
        is_first = not self.at(login.host, login.port)
        self._logins = [*self._logins[1 - MAX_LOGINS :], login]
        for client in list(self._tunnels.pop(_place(login.host, login.port), ())) if is_first else ():
            client.transport.abort()
        await asyncio.sleep(0)

    async def prepare(self) -> None:
        """Writes the bundle of authorities that git is told to trust."""
        async with self._preparing:
            if self._authority is None and self._gate.policy["lendsLogins"]:
                self._trusted = await asyncio.to_thread(_trusted, self._gate.policy["authorities"])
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

    def as_client(self) -> ssl.SSLContext:
        return ssl.create_default_context(cadata=self._trusted or None)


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
        """A server's certificate, with its key."""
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


def _place(host: str, port: int) -> tuple[str, int]:
    return "localhost" if host in LOOPBACK else host, port


def _trusted(own: list[str]) -> str:
    """The system's authorities, and the user's `own`."""
    usual = (ssl.get_default_verify_paths().cafile, "/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/cert.pem")
    texts = []
    for path in filter(None, (*usual, *own)):
        with contextlib.suppress(OSError):
            texts.append(Path(path).read_text(errors="replace"))
    found = re.findall(r"-----BEGIN CERTIFICATE-----[A-Za-z\d+/=\s]+-----END CERTIFICATE-----", "\n".join(texts))
    return "\n".join(dict.fromkeys(found))
