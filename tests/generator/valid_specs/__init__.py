"""Random valid specs, each drawn side by side with its physics in plain NumPy."""

from hypothesis import strategies as st

from tests.generator.valid_specs.task import Case


def valid_specs(kind):
    """Cases with a target of this kind.

    Only the seed is Hypothesis's: a case takes seconds to compile, so there is no time to shrink
    one, and uniform choices reach more of the language in a few examples than small ones do.
    """
    return st.randoms(use_true_random=True).map(lambda rng: Case(rng, kind))
