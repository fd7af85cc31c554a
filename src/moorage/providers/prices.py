"""Computes the cost of a request. Rates are in US dollars per million tokens."""

import re

from msgspec import Struct

from moorage.config.endpoint import Endpoint
from moorage.config.schema import Price
from moorage.core.values import Usage

DAY_SECONDS = 86400
USUAL_SEARCH_FEE = 10  # for a thousand searches of the web, where the price list has none
MIN_CHEAP_WINDOW = 100_000  # below this, a session would spend most of its time compacting

# These closed models cost their maker's price, whichever gateway serves them.
_MAKERS = {"openai": r"gpt-\d|o\d", "anthropic": "claude-", "google": "gemini-", "x-ai": "grok-"}


class PriceTier(Struct, frozen=True):
    """A price that applies from this second of the UTC day, to prompts of more than `above` tokens."""

    from_second: int
    above: int
    price: Price


class ModelFacts(Struct, frozen=True):
    """What the price list knows about a model. If `tariffs` is empty, its price is unknown."""

    window: int | None = None
    tariffs: tuple[PriceTier, ...] = ()


def price_list_provider(endpoint: Endpoint) -> str | None:
    """Return the provider under which the price list has this model."""
    if endpoint.provider:
        return endpoint.provider.prices
    return next((maker for maker, names in _MAKERS.items() if re.match(names, endpoint.known_as)), None)


def price_of(endpoint: Endpoint, facts: ModelFacts, prompt_tokens: int, at: float) -> Price | None:
    if endpoint.model.price:
        return endpoint.model.price
    if endpoint.provider and endpoint.provider.prices is None:
        return Price(0, 0)
    applicable = [t for t in facts.tariffs if t.from_second <= at % DAY_SECONDS and t.above < max(1, prompt_tokens)]
    return max(applicable, key=lambda tier: (tier.from_second, tier.above)).price if applicable else None


def cheap_window(endpoint: Endpoint, facts: ModelFacts) -> int | None:
    """Return the prompt size above which the price rises, or None if the user has set a window or a price."""
    if endpoint.model.context_window or endpoint.model.price:
        return None
    least = min((tier.price.input for tier in facts.tariffs if not tier.above), default=0)
    thresholds = (tier.above for tier in facts.tariffs if tier.price.input > least)
    return min((above for above in thresholds if above >= MIN_CHEAP_WINDOW), default=None)


def cost_of(price: Price, usage: Usage, searches: int = 0) -> float:
    read = price.input if price.cache_read is None else price.cache_read
    written = price.input if price.cache_write is None else price.cache_write
    total = usage.input * price.input + usage.cache_read * read + usage.cache_write * written
    fee = USUAL_SEARCH_FEE if price.web_search is None else price.web_search
    return round((total + usage.output * price.output) / 1e6 + searches * fee / 1000, 12)
