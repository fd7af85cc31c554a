"""What git runs in the sandbox to sign, to reach an SSH server or to log in. The broker does the work outside.

python -I -S git_helper.py openpgp|x509|ssh-sign|ssh|credential ARGUMENT...
"""

import base64
import json
import os
import socket
import sys
from pathlib import Path
from typing import Any, NoReturn

_PROGRAMS = {"openpgp": "gpg", "x509": "gpgsm", "ssh-sign": "ssh-keygen", "ssh": "ssh"}


def _request(message: dict[str, Any], descriptors: tuple[int, ...] = ()) -> dict[str, Any]:
    """Send a request to the broker, by a relative name because a socket's path must be short."""
    message |= {"command": os.environ.get("MOORAGE_COMMAND", "").partition("/")[0]}
    here = os.open(".", os.O_RDONLY)
    with socket.socket(socket.AF_UNIX) as stream:
        os.chdir(Path(__file__).parent)
        stream.connect("broker")
        os.fchdir(here)
        socket.send_fds(stream, [b"."], descriptors)
        stream.sendall(json.dumps(message).encode() + b"\n")
        answer: dict[str, Any] = json.loads(stream.makefile("rb").readline() or '{"status": 1}')
    sys.stderr.write(answer.get("errors", ""))
    return answer


def _run_here(kind: str, arguments: list[str]) -> NoReturn:
    try:
        os.execvp(_PROGRAMS[kind], [_PROGRAMS[kind], *arguments])
    except OSError as error:
        sys.exit(f"{_PROGRAMS[kind]}: {error.strerror}")


def _sign(kind: str, data: bytes, key: str) -> tuple[int, bytes]:
    answer = _request({"type": "sign", "format": kind, "key": key, "data": base64.b64encode(data).decode()})
    return answer["status"], answer.get("output", "").encode()


def _is_private_key(path: str) -> bool:
    try:
        return b"PRIVATE KEY" in Path(path).read_bytes()
    except OSError:
        return False


def main() -> int:
    kind, *arguments = sys.argv[1:]
    if kind == "credential":
        asked = dict(line.rstrip("\n").partition("=")[::2] for line in sys.stdin)
        if arguments == ["get"]:
            sys.stdout.write(_request({"type": "login", "asked": asked}).get("output", ""))
        return 0
    if kind == "ssh":
        return int(_request({"type": "ssh", "arguments": arguments}, (0, 1, 2))["status"])
    # A key that can be read here is the project's own, such as a test's. Only the user's needs the broker.
    if kind == "ssh-sign":
        if arguments[:2] != ["-Y", "sign"] or _is_private_key(arguments[arguments.index("-f") + 1]):
            _run_here(kind, arguments)
        status, signature = _sign("ssh", Path(arguments[-1]).read_bytes(), "")
        Path(f"{arguments[-1]}.sig").write_bytes(signature)
        return status
    if "-bsau" not in arguments or os.access(os.environ.get("GNUPGHOME", ""), os.W_OK):
        _run_here(kind, arguments)
    status, signature = _sign(kind, sys.stdin.buffer.read(), arguments[-1])
    sys.stdout.buffer.write(signature)
    return status


if __name__ == "__main__":
    sys.exit(main())
