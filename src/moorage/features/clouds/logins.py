"""Keeps each cloud login until it is about to expire. `look_up.py` gets a new one, in a process of its own.

The clouds' libraries read the process's environment, and each session has its own. They may also run a program that
the user's settings name. So that process starts in no workspace, and has none on its search paths.
"""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Literal

import msgspec
from msgspec import Struct

from moorage import plugin
from moorage.core.credentials import longest_first, masks_in
from moorage.core.text import mask, one_line
from moorage.processes import signal_session
from moorage.workspace.programs import without_folders

LOOK_UP_SECONDS = 120  # a credential program may be waiting for the user
RENEW_EARLY_SECONDS = 120
REREAD_SECONDS = 900  # for a login that does not expire, since its file may change
MAX_LOGINS = 64

Cloud = Literal["bedrock", "vertex"]

_LIBRARIES = {"bedrock": ("botocore",), "vertex": ("google", "google.auth", "requests")}
_CHOOSING_VARIABLES = ("AWS_", "GOOGLE_", "GCLOUD_", "CLOUDSDK_", "GCE_", "BOTO_", "HOME")


class CloudLogin(Struct, frozen=True):
    """`secret` is Google's access token, or the secret of AWS's `key_id`. With a `problem`, there is no login."""

    secret: str = ""
    key_id: str = ""
    session_token: str = ""
    expires_at: float | None = None
    region: str | None = None
    project: str | None = None
    quota_project: str | None = None
    problem: str = ""
    is_unreachable: bool = False


def require_library(cloud: Cloud) -> None:
    if not all(map(find_spec, _LIBRARIES[cloud])):
        install = f"Install it with `pip install 'moorage[{cloud}]'`, and run `moorage host restart`."
        raise plugin.MoorageError("invalid_config", f"The provider {cloud} needs its cloud's library. {install}")


class CloudLogins:
    def __init__(self, cloud: Cloud, advice: str) -> None:
        self._cloud: Cloud = cloud
        self._advice = advice
        self._kept: dict[object, tuple[float, CloudLogin]] = {}  # each with the time until which it is used
        self._looking: dict[object, asyncio.Task[CloudLogin]] = {}

    async def get(self, endpoint: plugin.Endpoint, *, only_settings: bool = False) -> CloudLogin:
        """All the requests that need the same login wait for one look-up, which a stop does not cancel."""
        key = (_identity(endpoint), only_settings)
        until, login = self._kept.get(key, (0, CloudLogin()))
        if time.time() < until:
            return login
        if key not in self._looking:
            self._looking[key] = asyncio.create_task(self._renew(key, endpoint, only_settings=only_settings))
        login = await asyncio.shield(self._looking[key])
        problem = one_line(mask(login.problem, longest_first(masks_in(endpoint.environment))), 400).rstrip(".")
        if login.is_unreachable:
            raise plugin.ProviderError("unreachable", f"the cloud's sign-in service: {problem}")
        if problem:
            name = endpoint.connection_name
            raise plugin.MoorageError("invalid_config", f"There is no login for {name} ({problem}): {self._advice}.")
        return login

    def forget(self, endpoint: plugin.Endpoint) -> None:
        self._kept.pop((_identity(endpoint), False), None)

    async def _renew(self, key: object, endpoint: plugin.Endpoint, *, only_settings: bool) -> CloudLogin:
        try:
            login = await _look_up([self._cloud, *(["settings"] if only_settings else [])], _environment(endpoint))
        finally:
            del self._looking[key]
        if not login.problem:
            until = login.expires_at - RENEW_EARLY_SECONDS if login.expires_at else time.time() + REREAD_SECONDS
            self._kept[key] = (until, login)
            if len(self._kept) > MAX_LOGINS:
                del self._kept[next(iter(self._kept))]
        return login


def _identity(endpoint: plugin.Endpoint) -> object:
    chosen = (item for item in endpoint.environment.items() if item[0].startswith(_CHOOSING_VARIABLES))
    return endpoint.connection.profile, frozenset(chosen)


def _environment(endpoint: plugin.Endpoint) -> dict[str, str]:
    """Python's own variables are the host's, so that the process loads the code that the host does."""
    variables = without_folders(endpoint.environment, endpoint.workspace)
    variables = {name: value for name, value in variables.items() if not name.startswith(("PYTHON", "LD_"))}
    variables |= {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}
    connection = endpoint.connection
    settings = {
        "https_proxy": connection.proxy,
        "AWS_CA_BUNDLE": connection.ca_file,
        "REQUESTS_CA_BUNDLE": connection.ca_file,
        "MOORAGE_CLOUD_PROFILE": connection.profile,
    }
    return variables | {name: value for name, value in settings.items() if value}


async def _look_up(arguments: list[str], environment: Mapping[str, str]) -> CloudLogin:
    command = (sys.executable, "-P", "-m", "moorage.features.clouds.look_up", *arguments)
    nothing, pipe = asyncio.subprocess.DEVNULL, asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command, cwd="/", env=environment, stdin=nothing, stdout=pipe, stderr=nothing, start_new_session=True
    )
    try:
        async with asyncio.timeout(LOOK_UP_SECONDS):
            output, _ = await process.communicate()
        return msgspec.json.decode(output.strip().rpartition(b"\n")[2], type=CloudLogin)
    except TimeoutError:
        return CloudLogin(problem=f"no answer in {LOOK_UP_SECONDS} s", is_unreachable=True)
    except msgspec.DecodeError:
        return CloudLogin(problem="the cloud's library could not be run")
    finally:
        if process.returncode is None:
            signal_session(process.pid, signal.SIGKILL)
