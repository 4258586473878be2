"""Sizes past which a spec is refused. Those of the physics are in `qenvs.support.limits`."""

FILE_BYTES = 500_000
PULSE_BYTES = 5_000_000
YAML_NODES = 20_000  # with aliases expanded
NESTING = 50  # of YAML, and of one expression
EXPRESSION_CHARACTERS = 100_000
CHAIN = 1_000  # terms of one written-out sum or product
WORK = 1_000_000  # steps of evaluating one spec; an operation on operators counts as 50 or more
# Large circuits need more. These steps are not counted against WORK:
WORK_OF_A_STAGE = 300  # of each stage, with loops written out
WORK_OF_A_PAIR, WORK_OF_ALL_PAIRS = 100, 2_000_000  # of the qubits of a stabiliser circuit
