"""Pulses and their files."""

import json

import numpy as np
import pytest

from qenvs.pulses import Pulse

# As version 1 stores it. Never rewrite this text: users' files look like it.
STORED = """{
  "schema": "qenvs.pulse/v1",
  "dt_ns": 0.5,
  "channels": ["Ω", "Δ"],
  "units": "rad/us",
  "metadata": {"task_id": "lab/Flip-v0", "seed": 18446744073709551615},
  "samples": [[1, -0.25], [0.1, 3e-9]]
}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_stored_pulse_opens_whole(tmp_path, encoding):
    file = tmp_path / "pulse.json"
    file.write_bytes(STORED.replace("\n", "\r\n").encode(encoding))
    pulse = Pulse.from_json(file)
    assert pulse.to_actions().tolist() == [[1, -0.25], [0.1, 3e-9]]
    assert (pulse.dt_ns, pulse.channels, pulse.units) == (0.5, ("Ω", "Δ"), "rad/us")
    assert pulse.metadata == {"task_id": "lab/Flip-v0", "seed": 2**64 - 1}


def test_saving_loses_no_bit():
    actions = np.random.default_rng(0).normal(size=(5, 2)) * [1e-12, 1e12]
    saved = Pulse.from_actions(
        actions, np.pi, task_id="transmon/XGate-v0", task_kwargs={"levels": 4}, score=np.float32(1)
    )
    opened = Pulse.from_json(saved.to_json())
    np.testing.assert_array_equal(opened.to_actions(), actions)
    assert (opened.dt_ns, opened.units) == (np.pi, "rad/ns")
    assert opened.metadata == {
        "task_id": "transmon/XGate-v0",
        "task_kwargs": {"levels": 4},
        "score": 1,
    }


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("]]", "],]", "not valid JSON"),
        ("pulse/v1", "plan/v1", "not a pulse"),
        ("0.5", '"0.5"', "dt_ns"),
        ("0.5", "0", "dt must be above 0"),
        ("0.5", "9" * 5000, "300 digits"),
        ("0.1", "NaN", "finite"),
        ("0.1", '"0.1"', "finite"),
        ("0.1, ", "", "same number of samples"),
        (', "Δ"', "", "2 columns"),
        ('"units"', '"channels": ["Δ", "Ω"], "units"', '"channels" twice'),
        ('"units"', '"dt_ns": 1, "units"', '"dt_ns" twice'),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_pulse_is_refused(old, new, cause):
    with pytest.raises(ValueError, match=cause):
        Pulse.from_json(STORED.replace(old, new))


@pytest.mark.parametrize(
    ("channels", "controls", "expected"),
    [
        (["y", "x"], ["x", "y"], [2, 1]),
        (["I", "Q"], ["x", "y"], [1, 2]),
        (["x", "Q"], ["x", "y"], [1, 2]),
        (None, ["u1", "u2"], [1, 2]),
        (["y", "X"], ["x", "y"], [2, 1]),
        (["u y\u200b", "\u00a0Ｕx"], ["ux", "uy"], [2, 1]),
        (["ω ", " \u2126"], ["Ω", "ω"], [2, 1]),
        (["e\u0301", "a"], ["a", "é"], [2, 1]),
        (["u_x", "u_y"], ["ux", "uy"], [1, 2]),
        (["ch1", "ch2"], ["u0", "u1"], [1, 2]),
        (["drive", "drive"], ["ux", "uy"], [1, 2]),
    ],
)
def test_channels_go_to_controls_by_name_or_else_in_order(channels, controls, expected):
    pulse = Pulse.from_actions([[1, 2]], 0.1, channels=channels)
    assert pulse.to_actions(controls).tolist() == [expected]


@pytest.mark.parametrize(
    ("channels", "controls"),
    [
        ("uy Q", "ux uy"),
        ("ux ux", "ux uy"),
        ("ux UX", "ux uy"),
        ("u_y u_x", "ux uy"),
        ("drive_y drive_x", "ux uy"),
        ("detunning Q", "rabi detuning"),
        ("Δ Ω", "omega delta"),
        ("AB Ab", "ab aB"),
    ],
)
def test_a_channel_never_drives_another_control_than_its_namesake(channels, controls):
    pulse = Pulse.from_actions([[1, 2]], 0.1, channels=channels.split())
    with pytest.raises(ValueError, match=f"channels {', '.join(channels.split())}, but the"):
        pulse.to_actions(controls.split())


def with_keys(**keys):
    record = {"schema": "qenvs.pulse/v1", "dt_ns": 1, "samples": [[1, 2]]}
    return Pulse.from_json(json.dumps(record | keys))


@pytest.mark.parametrize("key", ["channel", "Channels", "chanels ", "controls", "columns"])
def test_names_under_another_key_never_cross(key):
    assert with_keys(**{key: ["x", "y"]}).to_actions(["x", "y"]).tolist() == [[1, 2]]
    crossed = with_keys(**{key: ["Y", "x"]})
    for pulse in (crossed, Pulse.from_json(crossed.to_json())):
        with pytest.raises(ValueError, match=f'under "{key}"'):
            pulse.to_actions(["x", "y"])


def test_harmless_extra_keys_are_ignored():
    pulse = with_keys(n_channels=2, channel_units=["MHz", "MHz"], authors=["Ada", "Bo"], y=["y"])
    assert pulse.to_actions(["x", "y"]).tolist() == [[1, 2]]
    twice = Pulse.from_json(STORED.replace('"units"', '"note": 1, "note": 2, "units"'))
    assert twice.channels == ("Ω", "Δ")
