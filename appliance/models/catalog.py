"""What is known about hosted models: prices, context windows and output limits.

A model is looked up under the host that serves it, never by name alone: the same name on someone's own
server has another price and another window.
"""

import functools
import re
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from appliance.domain.usage import Price
from appliance.models.endpoint import Endpoint

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, TieredPrices

# genai-prices has no output limits. Each figure is one that its whole family accepts; the first match wins.
_OUTPUT_LIMITS = (
    (r"claude-3-(haiku|sonnet|opus)|gpt-3|gpt-4($|-)|gpt-4o-2024-05-13", 4096),
    (r"claude-3[-.]5|gemini-(1|2\.0)|deepseek|grok|kimi|glm-|minimax", 8192),
    (r"claude-|gemini-|gpt-\d|(^|/)o\d", 16384),
)
_UNKNOWN_OUTPUT_LIMIT = 4096


def default_output_limit(name: str, context_window: int | None) -> int:
    known = (limit for family, limit in _OUTPUT_LIMITS if re.search(family, name.lower()))
    limit = next(known, _UNKNOWN_OUTPUT_LIMIT)
    # Most servers count the limit against the window, which must leave room for the prompt.
    return min(limit, max(1, context_window // 4)) if context_window else limit


def listed_window(endpoint: Endpoint, name: str) -> int | None:
    listing = _find(endpoint, name)
    return listing.context_window if listing else None


def listed_price(endpoint: Endpoint, name: str, input_tokens: int) -> Price | None:
    listing = _find(endpoint, name)
    if listing is None:
        return None
    # Only the listing is cached: its rates can depend on the date and the time of day.
    rates = listing.get_prices(datetime.now(UTC))
    fresh, output, read, write = (
        _rate(getattr(rates, f"{part}_mtok"), input_tokens) for part in ("input", "output", "cache_read", "cache_write")
    )
    if output is None and "embed" in name:
        output = 0.0
    return None if fresh is None or output is None else Price(fresh, output, read, write)


def _rate(rate: "Decimal | TieredPrices | None", input_tokens: int) -> float | None:
    if rate is None:
        return None
    if isinstance(rate, Decimal):
        return float(rate)
    return float(next((tier.price for tier in reversed(rate.tiers) if input_tokens > tier.start), rate.base))


@functools.cache
def _find(endpoint: Endpoint, name: str) -> "ModelInfo | None":
    if not endpoint.tls or endpoint.loopback:
        return None
    # Slow to import. The data is read directly, as the package's own look-up would use whatever an updater
    # elsewhere in the process had downloaded.
    from genai_prices.data import providers

    host = next((provider for provider in providers if re.match(provider.api_pattern, str(endpoint))), None)
    return host.find_model(name.removeprefix("models/"), all_providers=providers) if host else None
