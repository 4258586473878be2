"""A project that was locked while errors on a control with `values` were rounded away."""

import shutil
from pathlib import Path

from tests.versions.conftest import Lab

STORED = Path(__file__).parents[1] / "compatibility/stored/rounded_errors/specs"


def test_its_locks_are_reported_as_corrected_and_renewed_without_a_bump(tmp_path):
    lab = Lab(tmp_path)
    shutil.copytree(STORED, lab.specs)
    lab.git("init", "-b", "main")
    lab.commit()
    lab.git("tag", "released")
    assert "would change nothing" in lab.run("build").output
    lab.edit("tasks/lab/Pick-v0.yaml", "noise: {controls: {offset: {normal: 3}}}", "")
    assert lab.run("build").exit_code == 0
    told = lab.run("test", "--property", "lock")
    said = " ".join(told.output.split())
    assert told.exit_code == 0 and said.count("a corrected result") == 2
    assert "qenvs-gen lock lab/Bang-v0" in said
    assert lab.run("lock", "lab/Bang-v0", "lab/Pick-v0").exit_code == 0
    assert "corrected" not in lab.run("test", "--property", "lock").output
    assert set(lab.verdicts().values()) == {"compatible"}
    lab.edit("locks/lab/Bang-v0.json", '"observation_dim": 5', '"observation_dim": 6')
    assert lab.run("test", "--property", "lock").exit_code == 1
