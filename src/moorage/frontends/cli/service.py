"""Installs the host, and the gateway if asked, under systemd or launchd, so that they start with the machine.

The manager is told to end only the service's own process. The keeper and its commands outlive a restart.
"""

import hashlib
import os
import plistlib
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from moorage.core.errors import MoorageError
from moorage.frontends.cli.host import stop_host
from moorage.frontends.cli.scratch import end_everything
from moorage.frontends.common.commands import Args, command, flag
from moorage.frontends.common.gateway_site import DEFAULT_BIND, DEFAULT_PORT, Site, SiteArgs, running_gateway
from moorage.frontends.common.output import note, say
from moorage.protocol import HostStop
from moorage.root import Root

MANAGER_SECONDS = 60

# These variables locate the root, and let the gateway's sessions find programs. No key is ever written to a unit.
_GATEWAY_VARIABLES = ("PATH", "LANG", "XDG_CONFIG_HOME", "XDG_DATA_HOME")
_USUAL_SITE = Site(DEFAULT_BIND, DEFAULT_PORT)


@dataclass(frozen=True)
class ServiceProgram:
    description: str
    command: list[str]
    variables: dict[str, str]


@dataclass(frozen=True)
class Service:
    file: Path
    content: bytes
    enable: list[list[str]]
    disable: list[list[str]]
    advice: str = ""


def systemd_unit(root: Root, name: str, site: Site | None = None) -> Service:
    def quoted(word: str) -> str:
        for plain, escaped in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("%", "%%")):
            word = word.replace(plain, escaped)
        return f'"{word}"'

    program = _program(root, site)
    settings = "".join(f"Environment={quoted(f'{name}={value}')}\n" for name, value in program.variables.items())
    unit = f"""\
[Unit]
Description={program.description}

[Service]
{settings}ExecStart={" ".join(map(quoted, program.command)).replace("$", "$$")}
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


def launchd_agent(root: Root, name: str, site: Site | None = None) -> Service:
    program = _program(root, site)
    agent = {
        "Label": name,
        "ProgramArguments": program.command,
        "EnvironmentVariables": program.variables,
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


class InstallArgs(SiteArgs):
    serve = flag("keep the gateway running too, with the flags above")


@command("moorage host install --serve")
def host_install(args: InstallArgs) -> None:
    """Run the host as a systemd user unit or a launchd agent."""
    root, site = Root.from_environment(), Site.from_flags(args)
    if not args.serve and site != _USUAL_SITE:
        raise MoorageError("usage", "Those flags are the gateway's. Add --serve.")
    host = _service(root)
    services = [host, _service(root, site)] if args.serve else [host]
    for service in services:
        if service.file.exists():
            _run_manager(service.disable)
        service.file.parent.mkdir(parents=True, exist_ok=True)
        service.file.write_bytes(service.content)
        say(f"Wrote {service.file}.")
    enable = [argv for service in services for argv in service.enable]
    if failure := _run_manager(enable):
        commands = " && ".join(map(shlex.join, enable))
        return note(f"It is not enabled yet ({failure}). Once the service manager runs, enable it with: {commands}")
    stop_host(HostStop(restart=True))  # the service's host is waiting for the lock
    if args.serve:
        say(f"The gateway is at {site.url}. Its sessions get no key from this shell: keep one with `moorage login`.")
    return say(f"The host now runs as a service. {host.advice}".strip())


@command("moorage host uninstall")
def host_uninstall(_: Args) -> None:
    """Remove that service, stop all work, and end every process."""
    root = Root.from_environment()
    for service in (_service(root, _USUAL_SITE), _service(root)):  # a gateway would start another host
        if service.file.exists():
            _run_manager(service.disable)
            service.file.unlink()
            say(f"Removed {service.file}.")
    try:
        end_everything(root)
    except MoorageError as error:
        raise MoorageError(error.code, f"The running work could not be ended. {error.message}") from None
    if url := running_gateway(root):
        return say(f"The work has ended. The gateway at {url} was started by hand, and is still running.")
    return say(f"No Moorage process is left for this root. Its sessions stay in {root.path}.")


def _program(root: Root, site: Site | None) -> ServiceProgram:
    if site is None:
        return ServiceProgram("Moorage host", [*root.host_command(), "--stay"], {})
    variables = {name: os.environ[name] for name in _GATEWAY_VARIABLES if os.environ.get(name)}
    variables |= {"MOORAGE_HOME": str(root.path)} if os.environ.get("MOORAGE_HOME") else {}
    return ServiceProgram(
        "Moorage gateway", [sys.executable, "-P", "-m", "moorage", "serve", *site.as_flags()], variables
    )


def _service(root: Root, site: Site | None = None) -> Service:
    """Returns the host's service or, given a site, the gateway's. Each root has its own."""
    suffix = f"-{hashlib.sha256(bytes(root.path)).hexdigest()[:8]}" if os.environ.get("MOORAGE_HOME") else ""
    name = f"moorage{'-gateway' if site else ''}{suffix}"
    return (launchd_agent if sys.platform == "darwin" else systemd_unit)(root, name, site)


def _run_manager(commands: list[list[str]]) -> str | None:
    """Runs the service manager's commands, and returns the first failure as text."""
    for argv in commands:
        try:
            done = subprocess.run(argv, capture_output=True, text=True, errors="replace", timeout=MANAGER_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"{argv[0]}: {getattr(error, 'strerror', None) or 'no answer'}"
        if done.returncode:
            return f"{argv[0]}: {done.stderr.strip() or f'exit status {done.returncode}'}"
    return None
