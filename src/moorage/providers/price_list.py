"""Looks models up in genai-prices. It reads a JSON list of [provider, model] on stdin, and writes their facts.

It runs as a separate process, since importing the price list takes a second and 100 MB that would never be freed.
"""

import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from genai_prices.data_snapshot import get_snapshot

from moorage.config.schema import Price
from moorage.providers.prices import DAY_SECONDS, ModelFacts, PriceTier

SLOT_SECONDS = 900  # some providers charge less at night


def look_up(provider: str, model: str) -> ModelFacts:
    try:
        _, info = get_snapshot().find_provider_model(model, None, provider, None)
    except LookupError:
        return ModelFacts()
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    tariffs: list[PriceTier] = []
    last = None
    for second in range(0, DAY_SECONDS, SLOT_SECONDS):
        if (prices := info.get_prices(midnight + timedelta(seconds=second))) is not last:
            tariffs += _price_tiers(second, vars(last := prices))
    return ModelFacts(info.context_window, tuple(tariffs))


def _price_tiers(second: int, prices: dict[str, Any]) -> Iterator[PriceTier]:
    rates = [prices.get(f"{name}_mtok") for name in ("input", "output", "cache_read", "cache_write")]
    if prices and rates[0] is None:
        return  # the model is not charged by the token
    fee = _rate_above(prices.get("web_searches_kcount"), 0)
    for above in sorted({0, *(tier.start for rate in rates for tier in getattr(rate, "tiers", ()))}):
        uncached, output, read, written = (_rate_above(rate, above) for rate in rates)
        yield PriceTier(second, above, Price(uncached or 0, output or 0, read, written, fee))


def _rate_above(rate: Any, above: int) -> float | None:
    if hasattr(rate, "tiers"):
        rate = next((tier.price for tier in reversed(rate.tiers) if tier.start <= above), rate.base)
    return None if rate is None else float(rate)


if __name__ == "__main__":
    wanted = msgspec.json.decode(sys.stdin.buffer.read())
    sys.stdout.buffer.write(msgspec.json.encode([look_up(provider, model) for provider, model in wanted]))
