"""`export`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import qenvs
from qenvs.support.files import write_file
from qenvs_gen.cli.common import (
    chosen_tasks,
    make,
    print_json,
    print_table,
    print_warnings,
    project_options,
)
from qenvs_gen.cli.options import FILE, NEW_FILE, in_a_folder
from qenvs_gen.cli.playing import default_episodes, played, shown
from qenvs_gen.project import Project
from qenvs_gen.syntax.diagnostics import ProjectError

if TYPE_CHECKING:
    from qenvs.pulses import Pulse

_PEAK = "peak"


def _pairs(
    _: click.Context, __: click.Parameter, given: Sequence[str]
) -> list[tuple[str, str]] | None:
    if list(given) == ["none"]:
        return []
    pairs = []
    for text in given:
        names = [name.strip() for name in text.split(",")]
        if len(names) != 2 or not all(names):
            raise click.BadParameter(f"{text!r} is not two channels, as in omega_i,omega_q.")
        pairs.append((names[0], names[1]))
    return pairs or None


@click.command()
@click.argument("source", metavar="PULSE", type=FILE)
@click.option(
    "-o", "--output", type=NEW_FILE, callback=in_a_folder, required=True,
    help="The .csv, .npz or .qasm file to write.",
)  # fmt: skip
@click.option(
    "--rate", type=float, help="Resample to so many samples per unit time: 2.4 for 2.4 GS/s and ns."
)
@click.option(
    "--full-scale", is_flag=False, flag_value=_PEAK, metavar="[VALUE]",
    help="Write shares, from -1 to 1, of this amplitude; if bare, of the pulse's peak.",
)  # fmt: skip
@click.option(
    "--quadratures", multiple=True, callback=_pairs, metavar="I,Q",
    help="Write these channels to .qasm as one waveform, I + iQ. May be repeated. Default: the "
    "pairs that the task declares; `none` for no pair.",
)  # fmt: skip
@project_options
def export(
    source: Path,
    output: Path,
    rate: float | None,
    full_scale: str | None,
    quadratures: list[tuple[str, str]] | None,
    project: Project | None,
    as_json: bool,
) -> None:
    """Write a Pulse file for an instrument, and print the metric of what was written."""
    from qenvs.pulses import export as files

    if output.suffix.lower() not in files.SUFFIXES:
        raise click.UsageError(f"{output} must end in one of {', '.join(files.SUFFIXES)}.")
    if output.resolve() == source.resolve():
        raise click.UsageError("The output would overwrite the pulse. Give it another name.")
    is_qasm = output.suffix.lower() == ".qasm"
    if quadratures and not is_qasm:
        raise click.UsageError(
            f"--quadratures needs a .qasm output: {output} has a real column for each channel."
        )
    try:
        given = files.opened(source)
        written = given if rate is None else files.at_rate(given, rate)
        task_id, notes = _task_of(given, project)
        written = _with_units(written, task_id) if task_id else written
        value = None if full_scale in (None, _PEAK) else click.FLOAT(full_scale)
        pairs = _paired(given, task_id, quadratures) if is_qasm else []
        drives = files.drives_of(written, pairs)
        scales = files.full_scales(written, value, drives) if full_scale else None
        units = qenvs.registry[task_id].units if task_id else {}
        time_unit = units.get("time", "ns" * (given.units == "rad/ns" and not task_id))
        content = files.encoded(written, output.suffix.lower(), time_unit, scales, drives)
    except ValueError as error:
        raise click.UsageError(f"{source}: {error}") from None
    except ImportError as error:
        raise ProjectError(str(error)) from None
    write_file(output, content)
    report = {"output": str(output), "samples": len(written.samples), "dt": written.dt_ns}
    report |= {"full_scale": scales} if scales else {}
    report |= {"quadratures": [[given.channels[k] for k in p] for p in pairs]} if pairs else {}
    result = _scored(task_id, given, written, notes) if task_id else None
    if as_json:
        print_json(report | ({"id": task_id, **result} if result else {}) | {"warnings": notes})
    else:
        rows = [(name.replace("_", " "), str(entry)) for name, entry in list(report.items())[1:]]
        if result:
            rows.append(
                (f"{result['metric']} on {task_id}", shown(result, result["metric"], ".12g"))
            )
        print_table(["", ""], rows)
        click.echo(f"\nWrote {output}")
    print_warnings(notes)


def _task_of(pulse: "Pulse", project: Project | None) -> tuple[str | None, list[str]]:
    task_id = pulse.metadata.get("task_id")
    if not isinstance(task_id, str):
        return None, []
    try:
        return chosen_tasks(project, [task_id])[0], []
    except (click.UsageError, ProjectError) as error:
        return None, [f"The pulse was not played. {error}"]


def _arguments(pulse: "Pulse") -> dict[str, Any]:
    stored = pulse.metadata.get("task_kwargs")
    return dict(stored) if isinstance(stored, dict) else {}


def _paired(
    pulse: "Pulse", task_id: str | None, asked: Sequence[tuple[str, str]] | None
) -> list[tuple[int, int]]:
    from qenvs.pulses.channels import paired

    declared = qenvs.registry[task_id].quadratures if task_id else ()
    controls = make(task_id, {}).task.model.controls if task_id and declared else ()
    return paired(declared if asked is None else asked, pulse.channels, controls)


def _with_units(pulse: "Pulse", task_id: str) -> "Pulse":
    """Those of the task's controls, where the file has one unit for all and that is the task's."""
    from qenvs.definition.units import channel_units

    units = qenvs.registry[task_id].units
    if "channel_units" in pulse.metadata or pulse.units != units.get("energy", "dimensionless"):
        return pulse
    try:
        own = channel_units(make(task_id, _arguments(pulse)).task, units)
    except (click.UsageError, ProjectError):
        return pulse  # playing it says why
    return replace(pulse, metadata={**pulse.metadata, "channel_units": own})


def _scored(
    task_id: str, given: "Pulse", written: "Pulse", notes: list[str]
) -> dict[str, Any] | None:
    import jax

    from qenvs.definition.playback import clipping

    timing = {"horizon": len(written.samples), "dt": written.dt_ns}
    try:
        env = make(task_id, _arguments(given) | timing | {"noise": False})
        if written.dt_ns != given.dt_ns and env.task.step is not None:
            raise ValueError("Its task acts once in each step, so other steps make another task.")
        actions = written.to_actions(env.task.model.controls)
        result = played(env, actions, jax.random.key(0), default_episodes(env, actions))
    except (click.UsageError, ProjectError, ValueError) as error:
        notes.append(f"The pulse was not played. {error}")
        return None
    notes += filter(None, [clipping("For its metric, the pulse", actions, env.task.channels)])
    return result
