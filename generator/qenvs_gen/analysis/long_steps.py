"""Refusing a long step that is no stabiliser circuit, before all its stages are evaluated."""

from collections.abc import Sequence

from qenvs.definition.circuit import dynamics_faults
from qenvs.definition.instructions import instructions
from qenvs.definition.physics import Physics
from qenvs.definition.stages import StepStage
from qenvs.definition.thresholds import expressions
from qenvs.support import limits

SAMPLED_ROUNDS = 16  # the first ones of each loop


def refuse_unless_circuit(model: Physics, sample: Sequence[StepStage], stages: int) -> None:
    """A stage that varies is left to `make`, which knows what it can be."""
    if stages <= limits.COMPILED_STAGES or not model.space.fits_amplitudes:
        return
    try:
        if set(model.space.dims) != {2}:
            raise ValueError("Not all systems have two levels.")
        dynamics_faults(model).raise_first()
        for stage in (each for each in sample if not list(expressions(vars(each)))):
            instructions(0, stage, 1.0, model.space, {})
    except ValueError as fault:
        remedy = f"Only a stabiliser circuit may have more, and this is none. {fault}"
        limits.refuse_above(stages, limits.COMPILED_STAGES, "A step has {} stages", remedy)
