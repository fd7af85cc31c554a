"""Uses the user's keys on behalf of git in the sandbox, to sign, reach SSH servers and log in. The keys stay outside.

The host must approve each use. Programs and keys come from the user's own settings, and never from the request.
"""

import asyncio
import base64
import contextlib
import json
import netrc
import os
import re
import shlex
import signal
import socket
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from moorage.workspace.sandbox.host_channel import HostChannel, Json
from moorage.workspace.sandbox.listeners import closed_after
from moorage.workspace.sandbox.logins import Login, Logins
from moorage.workspace.sandbox.policy import denies, repository_of

MAX_REQUEST_BYTES = 4 << 20
MAX_OPEN_REQUESTS = 32
MAX_OUTPUT_BYTES = 1 << 20  # of a program that the broker runs
MAX_SETTING_CHARACTERS = 1000  # of one that a command may have written
DESCRIPTORS_OF_A_REQUEST = 8
REQUEST_SECONDS = 10
PROGRAM_SECONDS = 300  # the user may have to touch a key, or type a passphrase

_SIGNERS = {"openpgp": "gpg", "x509": "gpgsm", "ssh": "ssh-keygen"}
_GIT_OBJECT = re.compile(rb"(tree|object) [0-9a-f]{40,64}\n|certificate version ")
_DESTINATION = re.compile(r"(?:\w[\w.+-]*@)?(\w[\w.-]*|[\da-f:]+)")
_SERVICE = re.compile(
    r"git-(?:upload-pack|receive-pack|upload-archive|lfs-authenticate|lfs-transfer)"
    r" ('?)([\w/~.][\w./~@+-]*)\1(?: download| upload)?"
)
_SSH_OPTIONS = ("-T", "-a", "-x", "-oBatchMode=yes", "-oClearAllForwardings=yes", "-oSendEnv=GIT_PROTOCOL")
# A command may have made the repository, so its own settings count only if they name no program.
_ALSO_LOCAL = re.compile(
    r"(user\.signingkey|credential(\..+)?\.username)=.*|credential\.helper=(store|cache|osxkeychain|libsecret|manager|)"
    r"|core\.sshcommand=ssh( -i [\w~/.@-]+| -o ?IdentitiesOnly=yes| -F /dev/null)*"
)

Settings = list[tuple[str, str]]


class _RefusedError(Exception):
    """The broker refused a request. The message completes "The sandbox …"."""


class GitBroker:
    def __init__(self, folder: Path, channel: HostChannel, logins: Logins) -> None:
        self._folder, self._channel, self._logins = folder, channel, logins
        self._open_requests = 0
        self._dummy_password = os.urandom(16).hex()

    async def serve(self, stream: socket.socket) -> None:
        self._open_requests += 1
        try:
            with stream, contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
                if self._open_requests <= MAX_OPEN_REQUESTS:
                    await self._serve(stream)
        finally:
            self._open_requests -= 1

    async def _serve(self, stream: socket.socket) -> None:
        async with contextlib.AsyncExitStack() as held:
            descriptors = await _receive_descriptors(stream)
            for descriptor in descriptors:
                held.push_async_callback(asyncio.to_thread, os.close, descriptor)  # closing a socket can block
            reader, writer = await asyncio.open_unix_connection(sock=stream, limit=MAX_REQUEST_BYTES)
            await held.enter_async_context(closed_after(writer))
            request = json.loads(await asyncio.wait_for(reader.readline(), REQUEST_SECONDS))
            try:
                answer = await self._answer(request, descriptors, lambda: not reader.at_eof())
            except _RefusedError as refusal:
                self._channel.report(str(request["command"]), str(refusal))
                answer = {"status": 1, "errors": f"The sandbox {refusal}.\n"}
            except OSError as error:
                answer = {"status": 1, "errors": f"{error}\n"}
            writer.write(json.dumps(answer).encode() + b"\n")

    async def _answer(self, request: Json, descriptors: list[int], is_waiting: Callable[[], bool]) -> Json:
        async def require(family: str, subject: str, refusal: str) -> None:
            if not await self._channel.ask(family, subject, str(request["command"]), is_waiting):
                raise _RefusedError(refusal)

        listed = await self._settings()
        settings = dict(listed)
        if request["type"] == "sign":
            kind, data = request["format"], base64.b64decode(request["data"])
            key = settings.get("user.signingkey") or ("" if kind == "ssh" else request["key"])
            if not key or not key.isprintable() or key.startswith("-") or not _GIT_OBJECT.match(data):
                raise _RefusedError("signs only git's commits and tags, with the user's own user.signingkey")
            await require("Sign", key, f"did not sign with the key {key}")
            return await self._sign(kind, key, data, settings)
        if request["type"] == "ssh":
            words, subject = self._ssh_words(request["arguments"])
            await require("Login", subject, f"did not log in to {subject}")
            return {"status": await self._ssh(words, descriptors, settings, is_waiting)}
        asked = request["asked"]
        url = urlsplit(f"{asked['protocol']}://{asked['host']}/{asked.get('path', '')}")
        repository = repository_of(url.path)
        if url.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:\[\]-]+/[\w./~@+-]*", url.netloc + url.path):
            raise _RefusedError("logs in only to plain HTTP addresses")
        subject = f"{'' if url.scheme == 'https' else 'http://'}{url.netloc.lower()}/{repository}"
        await require("Login", subject, f"did not log in to {subject}")
        real = await self._find_login(url.geturl(), url.hostname or "", str(asked.get("username", "")), listed)
        if not real:
            return {"status": 1}
        is_tls, user = url.scheme == "https", real.partition(":")[0] if asked.get("username") else "moorage"
        address = (url.hostname or "", url.port or (443 if is_tls else 80))
        dummy = f"{user}:{self._dummy_password}"
        await self._logins.lend(Login(*address, is_tls, repository, dummy, real, request["command"]))
        return {"status": 0, "output": f"username={user}\npassword={self._dummy_password}\n"}

    async def _settings(self) -> Settings:
        """Return git's settings for the workspace, without those that the agent could have written."""
        policy = self._channel.policy
        listed = await self._run(
            ["git", "-C", policy["workspace"], "config", "--list", "-z", "--show-scope", "--show-origin"]
        )
        return await asyncio.to_thread(_usable_settings, listed["output"], policy["changeable"])

    async def _sign(self, kind: str, key: str, data: bytes, settings: dict[str, str]) -> Json:
        older = settings.get("gpg.program") if kind == "openpgp" else None
        program = self._expand_home(settings.get(f"gpg.{kind}.program") or older or _SIGNERS[kind])
        if kind != "ssh":
            return await self._run([program, "--status-fd=2", "-bsau", key], data)
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            payload, public = Path(folder, "payload"), Path(folder, "key")
            await asyncio.to_thread(payload.write_bytes, data)
            if is_literal := key.startswith(("key::", "ssh-")):
                await asyncio.to_thread(public.write_text, key.removeprefix("key::"))
            chosen = ["-f", str(public), "-U"] if is_literal else ["-f", self._expand_home(key)]
            answer = await self._run([program, "-Y", "sign", "-n", "git", *chosen, str(payload)])
            if answer["status"]:
                return answer
            return {"status": 0, "output": await asyncio.to_thread(Path(f"{payload}.sig").read_text)}

    def _ssh_words(self, arguments: Sequence[str]) -> tuple[list[str], str]:
        """Return ssh's arguments, keeping only the port of git's options, and the repository as a rule names it."""
        *options, destination, service = arguments
        port = options[options.index("-p") + 1] if "-p" in options else ""
        server, asked = _DESTINATION.fullmatch(destination), _SERVICE.fullmatch(service)
        if not (server and asked and re.fullmatch(r"\d{0,5}", port)) or ".." in asked[2]:
            raise _RefusedError("lets SSH run only git's own services")
        host = server[1].lower()
        if denies(self._channel.policy, host, int(port or 22)):
            raise _RefusedError(f"blocked a connection to {host}")
        subject = f"{host}{f':{port}' if port else ''}/{repository_of(asked[2])}"
        return [*(["-p", port] if port else []), "--", destination, service], subject

    async def _ssh(
        self, words: list[str], descriptors: list[int], settings: dict[str, str], is_waiting: Callable[[], bool]
    ) -> int:
        environment = self._channel.policy["environment"]
        own = environment.get("GIT_SSH_COMMAND") or settings.get("core.sshcommand")
        command = own or shlex.quote(environment.get("GIT_SSH", "ssh"))
        stdin, stdout, stderr = descriptors
        process = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", f'{command} "$@"', "ssh", *_SSH_OPTIONS, *words),
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd="/",
            env=environment,
            start_new_session=True,
        )
        ended = asyncio.ensure_future(process.wait())
        try:
            while not ended.done() and is_waiting():
                await asyncio.wait([ended], timeout=1)
        finally:
            _end(process)
        return await ended

    async def _find_login(self, url: str, host: str, user: str, settings: Settings) -> str:
        """Return "user:password" from the user's credential helpers or .netrc, or "" if they have none."""
        given = f"url={url}\n" + (f"username={user}\n" if user and user.isprintable() else "")
        helpers = [f"{key}={value}" for key, value in settings if key.startswith("credential.")]
        options = [word for setting in helpers for word in ("-c", setting)]
        alone = ["env", f"GIT_CONFIG_GLOBAL={os.devnull}", "GIT_CONFIG_NOSYSTEM=1"]
        answer = await self._run([*alone, "git", *options, "credential", "fill"], given.encode())
        found = dict(line.partition("=")[::2] for line in answer["output"].splitlines())
        if "password" in found:
            return f"{found.get('username', '')}:{found['password']}"
        with contextlib.suppress(OSError, netrc.NetrcParseError, KeyError):
            name, _, password = (await asyncio.to_thread(netrc.netrc, self._expand_home("~/.netrc"))).hosts[host]
            return f"{name}:{password}"
        return ""

    def _expand_home(self, path: str) -> str:
        return self._channel.policy["environment"].get("HOME", "") + path[1:] if path.startswith("~/") else path

    async def _run(self, words: list[str], given: bytes = b"") -> Json:
        pipe, environment = asyncio.subprocess.PIPE, self._channel.policy["environment"] | {"GIT_TERMINAL_PROMPT": "0"}
        process = await asyncio.create_subprocess_exec(
            *words, stdin=pipe, stdout=pipe, stderr=pipe, cwd="/", env=environment, start_new_session=True
        )
        assert process.stdin and process.stdout and process.stderr
        try:
            async with asyncio.timeout(PROGRAM_SECONDS):
                process.stdin.write(given)
                process.stdin.close()
                output, errors = await asyncio.gather(_read_all(process.stdout), _read_all(process.stderr))
                await process.wait()
        finally:
            _end(process)
        return {"status": process.returncode, "output": os.fsdecode(output), "errors": errors.decode(errors="replace")}


async def _receive_descriptors(stream: socket.socket) -> list[int]:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(stream, readable.set)
    try:
        await asyncio.wait_for(readable.wait(), REQUEST_SECONDS)
    finally:
        loop.remove_reader(stream)
    return socket.recv_fds(stream, 1, 3)[1]


async def _read_all(stream: asyncio.StreamReader) -> bytes:
    try:
        await stream.readexactly(MAX_OUTPUT_BYTES + 1)
    except asyncio.IncompleteReadError as whole:
        return whole.partial
    raise _RefusedError(f"reads at most {MAX_OUTPUT_BYTES >> 20} MiB of git's settings or of a program's answer")


def _usable_settings(listed: str, changeable: Sequence[str]) -> Settings:
    fields, settings = listed.split("\0"), []
    for scope, origin, entry in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
        key, _, value = entry.partition("\n")
        is_harmless = len(entry) <= MAX_SETTING_CHARACTERS and _ALSO_LOCAL.fullmatch(f"{key}={value}")
        if is_harmless or _is_user_setting(scope, origin, changeable):
            settings.append((key, value))
    return settings


def _is_user_setting(scope: str, origin: str, changeable: Sequence[str]) -> bool:
    """Whether a git setting comes from a file that commands cannot write to."""
    file = Path(os.path.realpath(origin.removeprefix("file:")))
    is_in_reach = origin.startswith("file:") and any(map(file.is_relative_to, changeable))
    return scope not in ("local", "worktree") and not is_in_reach


def _end(process: asyncio.subprocess.Process) -> None:
    if process.returncode is None:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
