"""A model's `quadratures` reach the registry, and decide nothing."""

import pytest

import qenvs
from qenvs_gen.analysis.compile import compile_project
from qenvs_gen.analysis.document import document
from tests.support import write_spec

SPEC = """\
spec: 1
id: t/Drive-v0
model:
  systems: {{q: {{levels: 2}}}}
  controls: [i, j, z]
  {line}
  hamiltonian: i * q.x + j * q.y + z * q.z
  initial_state: ket(0)
target: {{state: ket(1)}}
horizon: 2
dt: 1
action_bound: 1
reward: fidelity
"""


def compiled(folder, line):
    write_spec(folder, "tasks/t/Drive-v0.yaml", SPEC.format(line=line))
    return compile_project(folder / "specs", check_physics=False)


def test_a_pair_is_no_part_of_what_a_lock_holds(tmp_path):
    lines = ("", "quadratures: [[j, i]]")
    plain, paired = (compiled(tmp_path, line).or_raise().tasks["t/Drive-v0"] for line in lines)
    assert paired.model.quadratures == (("j", "i"),) and document(paired) == document(plain)


def test_the_transmons_declare_theirs():
    pairs = (("omega_ci", "omega_cq"), ("omega_ti", "omega_tq"))
    assert qenvs.registry["transmon/CRGate-v0"].quadratures == pairs


@pytest.mark.parametrize(
    ("pairs", "column", "message"),
    [
        ("[[i, q]]", 21, "There is no control `q`"),
        ("[[i, j], [z, i]]", 29, "`i` stands twice"),
        ("[[i, j, z]]", 17, "two quadratures, not 3"),
        ("[i, j]", 17, "one drive is written `[[I, Q]]`"),
    ],
)
def test_a_bad_pair_is_refused_in_its_place(tmp_path, pairs, column, message):
    fault = compiled(tmp_path, f"quadratures: {pairs}").errors[0]
    assert f":6:{column}:" in str(fault) and message in fault.message
