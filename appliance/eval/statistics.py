"""What a few repetitions of a few cases can show.

The cases are fixed and only the repetitions vary. So these figures are about this benchmark, not about other requests.
"""

import math
from collections.abc import Iterable
from fractions import Fraction

from appliance.domain.evaluations import Rate

SIGNIFICANCE = 0.05
_Z = 1.959964


def rate(passed: int, trials: int) -> Rate:
    """Wilson's interval with the continuity correction, which keeps its coverage with few trials."""
    return Rate(passed, trials, _lower_bound(passed, trials), round(1 - _lower_bound(trials - passed, trials), 4))


def chance_of_lead(pairs: Iterable[tuple[int, int]], repetitions: int) -> float:
    """How often the second of two equal strategies would lead the first by this much. A pair is one case's passes.

    An exact permutation test: each case's results are dealt out to the two anew, in every possible way.
    """
    ways, observed = [1], 0
    for first, second in pairs:
        both = first + second
        observed += second
        dealt = [0] * (len(ways) + repetitions)
        for own in range(min(both, repetitions) + 1):
            if count := math.comb(repetitions, own) * math.comb(repetitions, both - own):
                for total, before in enumerate(ways):
                    dealt[total + own] += before * count
        ways = dealt
    return float(Fraction(sum(ways[observed:]), sum(ways)))


def _lower_bound(passed: int, n: int) -> float:
    if not passed:
        return 0.0
    spread = _Z * math.sqrt(_Z**2 - 2 - 1 / n + 4 * passed / n * (n - passed + 1))
    return round(max(0.0, (2 * passed + _Z**2 - 1 - spread) / (2 * (n + _Z**2))), 4)
