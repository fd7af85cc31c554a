"""The table of what each model supports. A new model needs a row here, and no other change.

A model with no row is sent only the options that the user set. `quirks.py` learns which of those its server refuses.
"""

import re
from functools import lru_cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from moorage.config.endpoint import Endpoint

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
MAX_OUTPUT_TOKENS = 64_000  # Anthropic's advice for a streamed reply that thinks
UNKNOWN_OUTPUT_TOKENS = 8192

Family = Literal["claude", "gpt", "gemini", "other"]


class Traits(Struct, frozen=True):
    """What a model supports. `thinking` says how its reasoning is controlled.

    `efforts` are the reasoning efforts that it accepts, or None if they are unknown. `takes_free_text` says whether a
    tool's input may be plain text in place of JSON.
    """

    family: Family = "other"
    thinking: Literal["adaptive", "budget", "level", "never", "unknown"] = "unknown"
    efforts: tuple[str, ...] | None = None
    max_output: int | None = None
    takes_free_text: bool = False


def _span(lowest: str, highest: str) -> tuple[str, ...]:
    return EFFORTS[EFFORTS.index(lowest) : EFFORTS.index(highest) + 1]


def _gpt(*efforts: str) -> Traits:
    return Traits("gpt", "level", efforts, 128_000, takes_free_text=True)


_CLAUDE_4_6 = ("none", "low", "medium", "high", "max")

# The first pattern that matches a model's name applies. Dots in the name are replaced by hyphens first.
# fmt: off
_ROWS = (
    (r"claude-3-7",                           Traits("claude", "budget", EFFORTS, 64_000)),
    (r"claude-3-5",                           Traits("claude", "never", (), 8192)),
    (r"claude-3",                             Traits("claude", "never", (), 4096)),
    (r"claude-opus-4(?!-[2-9]\b)",            Traits("claude", "budget", EFFORTS, 32_000)),
    (r"claude-\w+-4(?!-[6-9]\b)",             Traits("claude", "budget", EFFORTS, 64_000)),
    (r"claude-\w+-4-6",                       Traits("claude", "adaptive", _CLAUDE_4_6, 128_000)),
    (r"claude-(\w+-4|haiku-5|(opus|sonnet)-5(?!-\d\b))",
                                              Traits("claude", "adaptive", ("none", *_span("low", "max")), 128_000)),
    (r"claude-",                              Traits("claude", "adaptive", _span("low", "max"), 128_000)),
    (r"gpt-oss",                              Traits("gpt", "level", _span("low", "high"), 32_768)),
    (r"gpt-4-1\b",                            Traits("gpt", "never", (), 32_768)),
    (r"gpt-4o|gpt-.*-chat\b|chatgpt",         Traits("gpt", "never", (), 16_384)),
    (r"gpt-[34]",                             Traits("gpt", "never", (), 4096)),
    (r"(^|/)o[134]\b",                        Traits("gpt", "level", _span("low", "high"), 100_000)),
    (r"gpt-5-pro",                            _gpt("high")),
    (r"gpt-5-\d-pro",                         _gpt(*_span("medium", "xhigh"))),
    (r"gpt-5(-1)?-codex",                     _gpt(*_span("low", "high"))),
    (r"gpt-5(?!-\d\b)",                       _gpt(*_span("minimal", "high"))),
    (r"gpt-5-1\b",                            _gpt("none", *_span("low", "high"))),
    (r"gpt-5-[2-5]\b",                        _gpt("none", *_span("low", "xhigh"))),
    (r"gpt-(5-6|6)-(sol|terra|luna)|gpt-6-1-terra",
                                              _gpt("none", *_span("low", "max"))),
    (r"gpt-[5-9]",                            _gpt(*_span("low", "max"))),
    (r"gemini-(1|2-0)",                       Traits("gemini", "never", (), 8192)),
    (r"gemini-2-5-pro",                       Traits("gemini", "budget", _span("minimal", "high"), 65_536)),
    (r"gemini-2",                             Traits("gemini", "budget", _span("none", "high"), 65_536)),
    (r"gemini-(3(-[1-6])?-)?flash",           Traits("gemini", "level", _span("minimal", "high"), 65_536)),
    (r"gemini-3-pro",                         Traits("gemini", "level", ("low", "high"), 65_536)),
    (r"gemini-3",                             Traits("gemini", "level", _span("low", "high"), 65_536)),
    (r"gemini-",                              Traits("gemini", "level", _span("low", "high"), 32_768)),
    (r"grok-4-[5-9]",                         Traits("other", "level", _span("low", "xhigh"), 64_000)),
    (r"deepseek-v4-pro",                      Traits("other", "level", ("none", "high", "max"), 64_000)),
    (r"kimi-k3",                              Traits("other", "level", ("low", "high", "max"), 64_000)),
    (r"magistral|mistral-(medium|small)",     Traits("other", "level", ("none", "high"), 32_768)),
)
# fmt: on


@lru_cache(maxsize=256)
def traits_named(name: str) -> Traits:
    """Look a model up by name. A gateway's prefix or suffix, as in `us.anthropic.claude-opus-5-v1`, is ignored."""
    plain = name.lower().replace(".", "-")
    return next((traits for pattern, traits in _ROWS if re.search(pattern, plain)), Traits())


def traits_of(endpoint: Endpoint) -> Traits:
    """Return the model's traits, without the options that its server has refused."""
    traits, quirks = traits_named(endpoint.known_as), endpoint.quirks
    if "thinking" in quirks.refused:
        traits = replace(traits, thinking="never", efforts=())
    elif quirks.efforts is not None:
        traits = replace(traits, efforts=quirks.efforts)
    if "free_text" in quirks.refused:
        traits = replace(traits, takes_free_text=False)
    return replace(traits, max_output=quirks.max_output_tokens or traits.max_output)


def effort_for(endpoint: Endpoint) -> str | None:
    """Return the supported effort nearest to the configured one. A tie goes to the cheaper, but never to `none`."""
    wanted, offered = endpoint.effort, traits_of(endpoint).efforts
    if wanted is None or offered is None or wanted in offered:
        return wanted

    def distance(effort: str) -> tuple[bool, int, int]:
        return effort == "none", abs(EFFORTS.index(effort) - EFFORTS.index(wanted)), EFFORTS.index(effort)

    return min(offered, key=distance, default=None)


def output_limit(endpoint: Endpoint, *, unknown: int = UNKNOWN_OUTPUT_TOKENS) -> int:
    """Choose an output token limit, for a server that requires one when the user has set none."""
    limit = min(traits_of(endpoint).max_output or unknown, MAX_OUTPUT_TOKENS)
    window = endpoint.model.context_window
    return min(limit, max(1, window // 3)) if window else limit
