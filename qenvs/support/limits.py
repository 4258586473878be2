"""Sizes past which a task is refused, so that a slip ends in a message and not in a hang."""

LOOP = 100_000  # entries of one range or list
ARRAY_ENTRIES = 1_000_000  # of one array, and of all variables together
CONTROLS = 4_096
POWER = 1_000  # whole power of an operator
SYSTEMS = 64
CIRCUIT_QUBITS = 2_048  # of a stabiliser circuit
DIMENSION = 2**18  # states of the whole space
DENSE_DIMENSION = 4_096  # side of a matrix that is exponentiated or diagonalised in full
OPERATOR_ENTRIES = 20_000_000  # stored entries of one operator
OPERATOR_TERMS = 1_000  # differently controlled terms of one operator
PAULI_TERMS = 100_000  # of one operator, multiplied out
LISTED_OPERATORS = 4_096  # that a stage can be, where it does not pick them from a list
TABLE_ENTRIES = 50_000_000  # that describe the gates or the measurements of a stabiliser circuit
STATE_ENTRIES = 4_000_000  # real numbers that one episode propagates
OBSERVATION_ENTRIES = 50_000_000
READOUT_ENTRIES = 250_000  # of one observable's confusion matrix
# Shots on a stabiliser state: an experiment lists its eigenspaces, or is read shot by shot.
PAULI_GENERATORS, PROJECTOR_TERMS = 12, 2**18
SAMPLED_PRODUCTS, SAMPLED_SIGNS = 8_192, 100_000_000  # the second over all shots
STAGES = 100_000  # of one step, with loops written out
OUTCOMES = 4_096  # of one step, monitors included
# Each of these is compiled apart. A stabiliser circuit is compiled in long segments.
COMPILED_STAGES, COMPILED_OUTCOMES = 1_024, 256
KRAUS_OPERATORS = 1_024  # of one stage, or distinct eigenvalues that it measures
HISTORY = 10_000  # blocks of a record, and steps of its delay
DRAWS = 256  # entries of `random`
CHOICES = 10_000  # numbers of one `choice`
SPECTRUM_PIECES = 4_000_000  # tried while a spectral density is bounded
SPECTRUM_SAMPLES = 1_000_000  # of such noise in an episode, and cycles that its band spans
POLICY_INPUTS = 20_000  # entries of the observation that an agent is trained on
POLICY_BYTES = 100_000_000
PULSE_BYTES = 1_000_000_000  # of an archive, unpacked
TRAINING_STEPS = 10**11
SUITE_SEEDS = 1_000
SWEEP_POINTS = 20_000
SWEEP_PLANS = 64  # values of swept parameters that are not randomisable
LIMITED_SAMPLES = 2_000  # free numbers of a pulse under an instrument's limits
HORIZON = 10_000_000
EPISODES = 1_000_000_000  # of one mean; their numbers must fit 32 bits
STEP_PRODUCTS = 2_000_000  # generator products in one step, where squaring is not possible
MONITOR_PANELS = 20_000  # of Simpson's rule, in one monitored step


def refuse_above(size: float, limit: int, what: str, remedy: str = "") -> None:
    """Raise if `size` passes `limit`; `what` holds `{}` where the size goes."""
    if size > limit:
        raise ValueError(f"{what.format(_shown(size))}; the limit is {limit:,}. {remedy}".strip())


def beyond_amplitudes(states: int, fault: str = "") -> str:
    """`fault`, and why a space of so many states has no room for it."""
    cause = (
        f"The space has {_shown(states)} states; the limit is {DIMENSION:,}, except for a "
        "stabiliser circuit."
    )
    return fault if fault.endswith(cause) else f"{fault} {cause}".strip()


def _shown(size: float) -> str:
    return f"{size:,.0f}" if size < 10**15 else "more than 10^15"
