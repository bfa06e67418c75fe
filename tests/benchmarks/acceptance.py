"""How often the evaluation's rule accepts a candidate, simulated for agents whose true pass rates are known."""

import random

from appliance.domain.evaluations import Arm, Conclusion, Split, Trial
from appliance.eval.judging import arm_of, judge_candidate

COMPARISONS = 10_000
HOLDOUT_CASES = 3
# Target cases and repetitions.
SIZES = ((4, 3), (4, 5), (10, 5))
# The baseline's and the candidate's pass rates, on the target and on the holdout.
SCENARIOS = (((0.5, 0.5), (1, 1)), ((0.4, 0.9), (1, 1)), ((0.4, 0.9), (0.9, 0.9)), ((0.4, 0.9), (0.9, 0.6)))


def simulated_arm(target: float, holdout: float, cases: int, repetitions: int) -> Arm:
    splits = ((Split.TARGET, target, cases), (Split.HOLDOUT, holdout, HOLDOUT_CASES))
    trials = [
        Trial(f"{split}-{case}", split, repetition, "", random.random() < share)
        for split, share, count in splits
        for case in range(count)
        for repetition in range(repetitions)
    ]
    return arm_of(None, trials, [])


def share_accepted(target: tuple[float, float], holdout: tuple[float, float], cases: int, repetitions: int) -> float:
    accepted = 0
    for _ in range(COMPARISONS):
        arms = (simulated_arm(*rates, cases, repetitions) for rates in zip(target, holdout, strict=True))
        (conclusion, _), _ = judge_candidate(*arms, repetitions)
        accepted += conclusion is Conclusion.ACCEPTED
    return accepted / COMPARISONS


def main() -> None:
    random.seed(0)
    print("| true target rate | true holdout rate |", *(f"{n} target cases, {r} times |" for n, r in SIZES))
    print("|---" * (2 + len(SIZES)) + "|")
    for rates in SCENARIOS:
        changes = (f"{before:.0%} to {after:.0%} |" for before, after in rates)
        print("|", *changes, *(f"{share_accepted(*rates, *size):.1%} |" for size in SIZES))


if __name__ == "__main__":
    main()
