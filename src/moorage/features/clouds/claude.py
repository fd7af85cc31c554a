"""What Claude has in common on both clouds: the form of its requests, and the variables that Claude Code reads."""

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

import msgspec

from moorage import plugin
from moorage.providers import wire
from moorage.providers.anthropic import CACHE_MARK, Anthropic

_ALIASES = {"sonnet": "claude-sonnet-5-5", "opus": "claude-opus-5-5", "haiku": "claude-haiku-5-5"}
_END_OF_BLOCK = b"}]}"  # closes a message's last block, its content and the message


class CloudClaude(Anthropic):
    """The model is named in the address, and the version of the API in the body."""

    version: ClassVar[str]
    left_out: ClassVar[Sequence[str]]

    def assemble(self, options: plugin.RequestOptions, entries: Sequence[bytes]) -> bytes:
        """The clouds refuse a top-level cache mark, so the last block has it. A mark is no part of a cached prefix."""
        fields = self.fields(options)
        is_marked = fields.pop("cache_control", None) is not None
        if is_on(options.endpoint.environment, "DISABLE_PROMPT_CACHING"):
            fields["system"][0].pop("cache_control", None)
        elif is_marked and entries:
            marked = entries[-1].removesuffix(_END_OF_BLOCK) + b"," + msgspec.json.encode(CACHE_MARK)[1:] + b"]}"
            entries = [*entries[:-1], marked]
        kept = {key: value for key, value in fields.items() if key not in self.left_out}
        return wire.with_last_array({"anthropic_version": self.version, **kept}, "messages", entries)


def is_on(environment: Mapping[str, str], name: str) -> bool:
    return environment.get(name, "").strip().lower() in ("1", "true", "yes", "on")


def first_set(environment: Mapping[str, str], *names: str) -> str | None:
    return next(filter(None, (environment.get(name, "").strip() for name in names)), None)


def chosen_model(environment: Mapping[str, str], prefix: str = "") -> str:
    """Return the model that Claude Code's variables name. `prefix` turns Anthropic's name into the cloud's."""
    name = (first_set(environment, "ANTHROPIC_MODEL") or "sonnet").removesuffix("[1m]")
    alias = {"default": "sonnet", "opusplan": "sonnet"}.get(name.lower(), name.lower())
    if alias not in _ALIASES:
        return name
    pinned = first_set(environment, f"ANTHROPIC_DEFAULT_{alias.upper()}_MODEL")
    return pinned.removesuffix("[1m]") if pinned else prefix + _ALIASES[alias]


def checked_region(region: str) -> str:
    """A region becomes part of a host's name, so it must not be able to name another host."""
    if not re.fullmatch(r"[a-z][a-z\d-]{0,40}", region := region.lower()):
        raise plugin.MoorageError("invalid_config", f"{region[:60]!r} is not a region, such as us-east-1 or us-east5.")
    return region


def gateway_token(endpoint: plugin.Endpoint) -> str | None:
    """Return the token for a gateway that holds the cloud's credentials itself."""
    return endpoint.key or first_set(endpoint.environment, "ANTHROPIC_AUTH_TOKEN")
