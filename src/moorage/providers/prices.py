"""What a request costs. Rates are US dollars for a million tokens."""

import re

from msgspec import Struct

from moorage.config.endpoint import Endpoint
from moorage.config.schema import Price
from moorage.core.values import Usage

DAY_SECONDS = 86400
MIN_CHEAP_WINDOW = 100_000  # to stay below a lower tier, a session would do little but compact

# Closed models, which cost their maker's price through whatever gateway they are reached.
_MAKERS = {"openai": r"gpt-\d|o\d", "anthropic": "claude-", "google": "gemini-", "x-ai": "grok-"}


class PriceTier(Struct, frozen=True):
    """Holds from this second of the UTC day, for a prompt of more than `above` tokens."""

    from_second: int
    above: int
    price: Price


class ModelFacts(Struct, frozen=True):
    """What the price list knows of a model. With no tariffs, its price is unknown."""

    window: int | None = None
    tariffs: tuple[PriceTier, ...] = ()


def price_list_provider(endpoint: Endpoint) -> str | None:
    """The provider whose entry in the price list describes this model."""
    if endpoint.provider:
        return endpoint.provider.prices
    return next((maker for maker, names in _MAKERS.items() if re.match(names, endpoint.known_as)), None)


def price_of(endpoint: Endpoint, facts: ModelFacts, prompt_tokens: int, at: float) -> Price | None:
    if endpoint.model.price:
        return endpoint.model.price
    if endpoint.provider and endpoint.provider.prices is None:
        return Price(0, 0)
    holding = [t for t in facts.tariffs if t.from_second <= at % DAY_SECONDS and t.above < max(1, prompt_tokens)]
    return max(holding, key=lambda tariff: (tariff.from_second, tariff.above)).price if holding else None


def cheap_window(endpoint: Endpoint, facts: ModelFacts) -> int | None:
    """The size of prompt above which the model is dearer, unless the user has chosen a window or a price."""
    if endpoint.model.context_window or endpoint.model.price:
        return None
    least = min((tariff.price.input for tariff in facts.tariffs if not tariff.above), default=0)
    dearer = (tariff.above for tariff in facts.tariffs if tariff.price.input > least)
    return min((above for above in dearer if above >= MIN_CHEAP_WINDOW), default=None)


def cost_of(price: Price, usage: Usage) -> float:
    read = price.input if price.cache_read is None else price.cache_read
    written = price.input if price.cache_write is None else price.cache_write
    total = usage.input * price.input + usage.cache_read * read + usage.cache_write * written
    return round((total + usage.output * price.output) / 1e6, 12)
