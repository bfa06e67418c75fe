"""What model calls consume, and what that costs."""

import operator

import attrs


@attrs.frozen
class Tokens:
    """One attempt's tokens. `input` is the whole prompt, of which the two cache figures are parts."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0


@attrs.frozen
class Price:
    """US dollars per million tokens. A cache rate that is not given is the input rate."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def cost(self, tokens: Tokens) -> float:
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        fresh = max(0, tokens.input - tokens.cache_read - tokens.cache_write)
        prompt = fresh * self.input + tokens.cache_read * read + tokens.cache_write * write
        return (prompt + tokens.output * self.output) / 1e6

    def worst_cost(self, input_tokens: int, output_tokens: int) -> float:
        rate = max(self.input, self.cache_write or 0)
        return (input_tokens * rate + output_tokens * self.output) / 1e6


@attrs.frozen
class Usage:
    """The total of the provider attempts that have ended."""

    calls: int = 0
    tokens: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    # None once any attempt had no known price; `priced_usd` is then the part that is known.
    usd: float | None = 0.0
    priced_usd: float = 0.0
    # Time spent running, without queueing and waiting.
    seconds: float = 0.0
    # Some attempt ended without a report from its provider.
    estimated: bool = False

    def changes_from(self, before: "Usage") -> dict[str, object]:
        """As a patch."""
        return {name: new for name, new, old in zip(_FIELDS, _values(self), _values(before), strict=True) if new != old}

    def after(self, tokens: Tokens, price: Price | None, *, estimated: bool, seconds: float) -> "Usage":
        used = tokens.input + tokens.output
        priced = round(self.priced_usd + price.cost(tokens), 9) if price else self.priced_usd
        return Usage(
            self.calls + 1,
            self.tokens + used,
            self.input_tokens + tokens.input,
            self.output_tokens + tokens.output,
            self.cached_tokens + tokens.cache_read,
            None if self.usd is None or (used and price is None) else priced,
            priced,
            round(self.seconds + seconds, 3),
            self.estimated or estimated,
        )


_FIELDS = tuple(attrs.fields_dict(Usage))
_values = operator.attrgetter(*_FIELDS)
