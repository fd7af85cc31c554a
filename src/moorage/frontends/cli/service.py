"""Running the host under systemd or launchd, so that open work resumes after a restart of the machine.

Both are told to end only the host. The keeper and its commands outlive a restart of the service.
"""

import hashlib
import os
import plistlib
import shlex
import subprocess
import sys
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

from moorage.core.errors import MoorageError
from moorage.frontends.cli.arguments import Parser
from moorage.frontends.cli.host import stop_host
from moorage.frontends.cli.output import note, say
from moorage.frontends.cli.scratch import end_everything
from moorage.protocol import HostStop
from moorage.root import Root

MANAGER_SECONDS = 60


@dataclass(frozen=True)
class Service:
    file: Path
    content: bytes
    enable: list[list[str]]
    disable: list[list[str]]
    advice: str = ""


def systemd_unit(root: Root, name: str) -> Service:
    def quoted(word: str) -> str:
        for plain, escaped in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("%", "%%"), ("$", "$$")):
            word = word.replace(plain, escaped)
        return f'"{word}"'

    unit = f"""\
[Unit]
Description=Moorage host

[Service]
ExecStart={" ".join(map(quoted, [*root.host_command(), "--stay"]))}
Restart=on-failure
RestartSec=2
KillMode=process

[Install]
WantedBy=default.target
"""
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd" / "user"
    control, file = ["systemctl", "--user"], f"{name}.service"
    return Service(
        folder / file,
        os.fsencode(unit),
        enable=[[*control, "daemon-reload"], [*control, "enable", "--now", file]],
        disable=[[*control, "disable", "--now", file]],
        advice="To have it start at boot, before you log in, run `loginctl enable-linger`.",
    )


def launchd_agent(root: Root, name: str) -> Service:
    agent = {
        "Label": name,
        "ProgramArguments": [*root.host_command(), "--stay"],
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "AbandonProcessGroup": True,
    }
    file, domain = Path.home() / "Library" / "LaunchAgents" / f"{name}.plist", f"gui/{os.getuid()}"
    return Service(
        file,
        plistlib.dumps(agent),
        enable=[["launchctl", "bootstrap", domain, str(file)]],
        disable=[["launchctl", "bootout", f"{domain}/{name}"]],
    )


def install(_: Namespace) -> None:
    root = Root.from_environment()
    service = _service(root)
    if service.file.exists():
        _tell_manager(service.disable)
    service.file.parent.mkdir(parents=True, exist_ok=True)
    service.file.write_bytes(service.content)
    say(f"Wrote {service.file}.")
    if failure := _tell_manager(service.enable):
        commands = " && ".join(map(shlex.join, service.enable))
        return note(f"It is not enabled yet ({failure}). Once the service manager runs, enable it with: {commands}")
    stop_host(HostStop(restart=True))  # the service's host is waiting for the lock
    return say(f"The host now runs as a service. {service.advice}".strip())


def uninstall(_: Namespace) -> None:
    root = Root.from_environment()
    service = _service(root)
    if service.file.exists():
        _tell_manager(service.disable)
        service.file.unlink()
        say(f"Removed {service.file}.")
    try:
        end_everything(root)
    except MoorageError as error:
        raise MoorageError(error.code, f"The running work could not be ended. {error.message}") from None
    say(f"No Moorage process is left for this root. Its sessions stay in {root.path}.")


def _service(root: Root) -> Service:
    """Each root has a service of its own."""
    suffix = f"-{hashlib.sha256(bytes(root.path)).hexdigest()[:8]}" if os.environ.get("MOORAGE_HOME") else ""
    return (launchd_agent if sys.platform == "darwin" else systemd_unit)(root, f"moorage{suffix}")


def _tell_manager(commands: list[list[str]]) -> str | None:
    """What went wrong, if anything did."""
    for command in commands:
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=MANAGER_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"{command[0]}: {getattr(error, 'strerror', None) or 'no answer'}"
        if done.returncode:
            return f"{command[0]}: {done.stderr.strip() or f'exit status {done.returncode}'}"
    return None


def declare_install(parser: Parser) -> None:
    parser.set_defaults(handler=install)
