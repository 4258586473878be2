"""Files for instruments hold the pulse, and come back as it."""

import csv
import json

import numpy as np
import openpulse
import pytest
from openpulse import ast

from qenvs.pulses import Pulse
from qenvs.pulses.stored import opened
from tests.oracle import X
from tests.reference_scores import driven_transmon, gate_fidelity, propagator
from tests.support import cli

GATE, NAMES = "transmon/XGate-v0", ("omega_i", "omega_q")
SAMPLES = np.random.default_rng(0).uniform(-0.2, 0.2, (16, 2))
UNITS = {"a": "V", "b": "V"}


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Pulse.from_actions(SAMPLES, 2.0, task_id=GATE, channels=NAMES).to_json("pulse.json")


def reported(*arguments):
    result = cli(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def fidelity(samples, dt):
    return gate_fidelity(propagator(driven_transmon, samples, dt)[:2, :2], X)


def waveforms(text):
    """A column for each."""

    def number(node):
        if isinstance(node, ast.BinaryExpression):
            return number(node.lhs) + {"+": 1j, "-": -1j}[node.op.name] * node.rhs.value
        return -node.expression.value if isinstance(node, ast.UnaryExpression) else node.value

    (block,) = (
        s for s in openpulse.parse(text).statements if isinstance(s, ast.CalibrationStatement)
    )
    waves = [s.init_expression for s in block.body if isinstance(s.type, ast.WaveformType)]
    return np.array([[number(node) for node in wave.values] for wave in waves]).T


@pytest.mark.parametrize("name", ["out.csv", "out.npz"])
def test_a_scaled_file_is_played_as_the_pulse(name):
    written = reported("export", "pulse.json", "-o", name, "--full-scale", "0.25")
    played = reported("run", GATE, "--pulse", name)
    found = written["info"]["fidelity"], played["info"]["fidelity"]
    np.testing.assert_allclose(found, fidelity(SAMPLES, 2.0), atol=1e-11)


def test_the_table_and_the_archive(tmp_path):
    for name in ("out.csv", "out.npz"):
        reported("export", "pulse.json", "-o", name)
    headings, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert headings == ["time [ns]", "omega_i [rad/ns]", "omega_q [rad/ns]"]
    np.testing.assert_array_equal(np.array(rows, float), np.c_[2 * np.arange(16), SAMPLES])
    archive = np.load("out.npz")
    assert set(archive) == {"schema", "samples", "dt_ns", "channels", "units", "metadata"}
    assert json.loads(archive["metadata"].item())["task_id"] == GATE
    np.testing.assert_array_equal(archive["samples"], SAMPLES)


def test_resampled_qasm_keeps_the_area_and_its_metric_is_that_of_its_samples(tmp_path):
    report = reported("export", "pulse.json", "-o", "out.qasm", "--rate", "1.2", "--full-scale")
    shares = waveforms((tmp_path / "out.qasm").read_text())
    assert shares.shape == (39, 1) and 1 - 1e-14 < abs(shares).max() <= 1
    samples = np.c_[shares.real, shares.imag] * report["full_scale"]
    np.testing.assert_allclose(samples.sum(axis=0) / 1.2, 2 * SAMPLES.sum(axis=0), atol=1e-14)
    assert report["info"]["fidelity"] == pytest.approx(fidelity(samples, 1 / 1.2), abs=1e-11)


I, Q = SAMPLES.T  # noqa: E741


@pytest.mark.parametrize(
    ("task", "channels", "pairs", "expected"),
    [
        (GATE, NAMES, [], [I + 1j * Q]),
        (GATE, NAMES[::-1], [], [Q + 1j * I]),
        (GATE, (), [], [I + 1j * Q]),
        (GATE, NAMES, ["omega_q, omega_i"], [Q + 1j * I]),
        (GATE, NAMES, ["none"], [I, Q]),
        (None, ("a", "b", "flux", "c", "d"), ["d,a", "b,c"], [I + 1j * I, Q + 1j * Q, I]),
    ],
)
def test_two_quadratures_are_one_waveform_on_one_frame(tmp_path, task, channels, pairs, expected):
    samples = np.c_[SAMPLES, SAMPLES, I][:, : len(channels) or 2]
    Pulse.from_actions(samples, 2.0, task_id=task, channels=channels).to_json("iq.json")
    reported("export", "iq.json", "-o", "out.qasm", *(f"--quadratures={pair}" for pair in pairs))
    text = (tmp_path / "out.qasm").read_text()
    np.testing.assert_array_equal(waveforms(text).T, expected)
    assert text.count("newframe(") == text.count("play(") == len(expected)


def test_the_full_scale_bounds_the_modulus():
    Pulse([[0.3, -0.4], [0.0, 0.45]], 1.0, ("i", "q")).to_json("iq.json")
    command = ("export", "iq.json", "-o", "out.qasm", "--quadratures", "i,q", "--full-scale")
    assert reported(*command)["full_scale"] == pytest.approx([0.5, 0.5])
    assert "The modulus of i and q reaches 0.5," in cli(*command, "0.46").stderr


def test_an_amplitude_and_a_phase_are_no_quadratures():
    Pulse(SAMPLES, 1.0, ("a", "b"), "V", {"channel_units": {"b": "rad"}}).to_json("polar.json")
    result = cli("export", "polar.json", "-o", "out.qasm", "--quadratures", "a,b")
    assert result.exit_code == 2 and "units are 'V' and 'rad'" in result.stderr


def test_names_stay_text(tmp_path):
    names = ("=1+1", "x\n}; play(a, b); /* Ω (2)")
    Pulse(SAMPLES, 0.5, names, "V\n").to_json("odd.json")
    for name in ("out.csv", "out.qasm"):
        reported("export", "odd.json", "-o", name)
    np.testing.assert_array_equal(waveforms((tmp_path / "out.qasm").read_text()), SAMPLES)
    assert "\"'=1+1" in (tmp_path / "out.csv").read_text("utf-8-sig")
    assert opened(tmp_path / "out.csv").pulse.channels == names


@pytest.mark.parametrize("unit", ["V", "", "1/(2 pi s)", "a[b]", "1"])
def test_a_name_with_brackets_reads_back(tmp_path, unit):
    names = ("g[0]", "g[k] (1)")
    Pulse(SAMPLES, 0.5, names, "V", {"channel_units": dict.fromkeys(names, unit)}).to_json("g.json")
    reported("export", "g.json", "-o", "g.csv")
    table = opened(tmp_path / "g.csv").table
    assert (table.names, table.units) == (names, (unit, unit))
    np.testing.assert_array_equal(table.samples, SAMPLES)


def test_an_index_is_no_unit(tmp_path):
    (tmp_path / "g.csv").write_text("t[ns],g[0],g[1][V],g(2)\n0,1,2,3")
    table = opened(tmp_path / "g.csv").table
    assert (table.names, table.units) == (("g[0]", "g[1]", "g(2)"), ("", "V", ""))


def test_samples_that_the_task_would_clip_get_no_metric():
    Pulse.from_actions(SAMPLES * 9, 2.0, task_id=GATE).to_json("strong.json")
    report = reported("export", "strong.json", "-o", "out.csv")
    assert "info" not in report and "clipped" in report["warnings"][0]


def read(folder, text):
    (folder / "saved.csv").write_bytes(text.encode())
    stored = opened(folder / "saved.csv")
    stored.checked_units(UNITS, {"time": "ns"})
    stored.require_step(1 / 3)
    return stored.pulse.to_actions(["a", "b"])


@pytest.mark.parametrize(
    "text",
    [
        "\ufefftime [ns];a [V];b [V];;\r\n0;0,5;-1E-03;;\r\n0,333;1;2;;\r\n;;;;\r\n",
        "Time, and two drives\n\nTime (ns), B (V), A\n0, −0.001, 0.5\n0.3333, 2, 1\n",
        "TIME [NS],B [V],A [X 5E-01 V]\n0,-1E-3,1\n0.333,2,2\n",
        "time,a,Remarks,b\n0,0.5,checked,-0.001\n0.333,1,,2\n",
        ',t,a,b\n0,0,"0,5","-0,001"\n1,"0,33",1,2\n',
        "sep=\t\ntime\ta [x 2.0 V]\tb\n0\t.25\t-1e-3\n0.333333\t0.5\t2.\n",
    ],
)
def test_a_table_as_spreadsheets_save_it(tmp_path, text):
    np.testing.assert_array_equal(read(tmp_path, text), [[0.5, -0.001], [1, 2]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,a [mV],b\n0,1,2", "a is in mV, but the task's is in V"),
        ("time [us],a,b\n0,1,2", "time is in us"),
        ("time,a,b\n0,1,2\n1,1,2", "sample 2 is at 1"),
        ("time,a,b\n0.333,1,2\n0,1,2", "must rise"),
        ("time;a;b\n0;1,234;2", "Line 2: the mark in '1,234'"),
        ("time,a,b\n0,0,5,2", "no heading"),
        ("time,a,b\n0,1,\n", "Line 2: there is no number in the column b"),
        ("time,a,b\n0,1,2\nTotal,1,2", "Line 3: 'Total'"),
        ("time,a\n0,1", "the controls are a, b"),
        ("time,a,b,made for: t/A-v0 w=0;7\n0,1,2", "is damaged"),
        ("0,1,2", "row of headings"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "old.csv", "--full-scale", "0.1"], "beyond the full scale"),
        (["-o", "old.csv", "--rate", "0"], "The rate"),
        (["-o", "old.txt"], "must end in"),
        (["-o", "old.csv", "--quadratures", "omega_i,omega_q"], "needs a .qasm output"),
        (["-o", "old.qasm", "--quadratures", "omega_i"], "not two channels"),
        (["-o", "old.qasm", "--quadratures", "omega_i,omega_y"], "'omega_y' does not name"),
        (["-o", "old.qasm", "--quadratures", "omega_i,omega_i"], "stands twice"),
    ],
)
def test_a_bad_export_overwrites_nothing(tmp_path, options, message):
    (tmp_path / options[1]).write_text("kept")
    result = cli("export", "pulse.json", *options)
    assert result.exit_code == 2 and message in result.stderr
    assert (tmp_path / options[1]).read_text() == "kept"


def test_a_declared_unit_reaches_the_files(tmp_path):
    reported("optimize", "rydberg/CZGate-v0", "--starts", 1, "--iterations", 1, "-o", "cz.json")
    pulse = Pulse.from_json("cz.json")
    assert (pulse.units, pulse.metadata["channel_units"]) == ("rad", {"phi": "rad"})
    reported("export", "cz.json", "-o", "cz.csv")
    assert (tmp_path / "cz.csv").read_text().startswith("time [1/Omega],phi [rad]\n")
