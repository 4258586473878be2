"""Fitting a property's examples and episodes to the work that a profile allows."""

from typing import NamedTuple

from qenvs.testing.property import Profile, Property
from qenvs.testing.task_under_test import MOST_STEPS, TaskUnderTest

_FEWEST_EPISODES = 1_024
_WITHOUT_A_DENSITY_MATRIX = ("checks", "cutoff", "shapes", "lock")
_OVERDRAFT = 4  # times the profile's work, which a single example may take


class Allowance(NamedTuple):
    examples: int
    episodes: int
    note: str  # what falls short of the profile, or why there is no example


def allowance(prop: Property, tested: TaskUnderTest, profile: Profile) -> Allowance:
    """Episodes give way first, then examples. Thresholds follow the count, so the risk stays."""
    prop = prop.suited_to(tested)
    if tested.hides_draws and not tested.is_circuit and prop.name not in _WITHOUT_A_DENSITY_MATRIX:
        return Allowance(0, 0, "the task cannot be made without trajectories")
    if reason := next(filter(None, (need(tested) for need in prop.needs)), None):
        return Allowance(0, 0, reason)
    wanted = max(1, round(prop.effort(tested) * profile.examples))
    work, episodes, cuts = prop.work(tested), 0, []
    if work > _OVERDRAFT * profile.work:
        return Allowance(0, 0, "one example, with its reference, would take too long")
    if work and tested.steps < min(tested.env.horizon, MOST_STEPS):
        cuts.append(f"the first {tested.steps} of {tested.env.horizon:,} steps")
    if sampling := prop.sampling:
        each = max(sampling.work(tested), 1)
        fitting = max(profile.work / wanted / each, _FEWEST_EPISODES)
        episodes = int(min(fitting, sampling.times * profile.episodes))
        work = max(work, each * episodes)
        if work > _OVERDRAFT * profile.work:
            return Allowance(0, 0, "a thousand episodes would take too long")
        if episodes < profile.episodes:
            seen, usual = map(sampling.threshold, (episodes, profile.episodes))
            cuts.append(
                f"{episodes:,} of {profile.episodes:,} episodes, which show a bias of {seen:.2g} "
                f"in a probability of 1/2, in place of {usual:.2g}"
            )
    examples = max(1, min(wanted, round(profile.work / max(work, 1))))
    if examples < wanted:
        cuts.insert(0, f"{examples} of {wanted} examples")
    return Allowance(examples, episodes, "; ".join(cuts))
