"""`export`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

import qenvs
from qenvs.support.files import write_file
from qenvs_gen.cli.loading import chosen_tasks, project_options, refusals
from qenvs_gen.cli.options import FILE, output_option
from qenvs_gen.cli.playing import played, shown
from qenvs_gen.cli.printing import print_json, print_table, print_warnings
from qenvs_gen.cli.stored_files import Origin, Settings, read_pulse, require_same_task
from qenvs_gen.project import Project
from qenvs_gen.syntax.diagnostics import ProjectError

if TYPE_CHECKING:
    from qenvs.envs import MadeEnvironment
    from qenvs.pulses import Pulse
    from qenvs.pulses.stored import StoredPulse

_PEAK = "peak"


class _NamedTask(NamedTuple):
    """The task that the pulse names."""

    id: str
    env: "MadeEnvironment"
    columns: dict[str, int]  # by control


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
@output_option("The .csv, .npz or .qasm file to write.", required=True)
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
    from qenvs.pulses.channels import paired

    if output.suffix.lower() not in files.SUFFIXES:
        raise click.UsageError(f"{output} must end in one of {', '.join(files.SUFFIXES)}.")
    if output.resolve() == source.resolve():
        raise click.UsageError("The output would overwrite the pulse. Give it another name.")
    is_qasm = output.suffix.lower() == ".qasm"
    if quadratures and not is_qasm:
        raise click.UsageError(
            f"--quadratures needs a .qasm output: {output} has a real column for each channel."
        )
    given, origin = read_pulse(source)
    if given.table:
        raise click.UsageError(f"{source} is a table. Export the .json or .npz that it came from.")
    notes: list[str] = []
    task = _task_of(given, origin, project, notes)
    with refusals(source):
        pulse, time_unit = _labelled(given, task)
        pulse = pulse if rate is None else files.at_rate(pulse, rate)
        if quadratures is None and task and is_qasm:
            quadratures = list(qenvs.registry[task.id].quadratures)
        pairs = paired(quadratures or [], pulse.channels, task.columns if task else {})
        drives = files.drives_of(pulse, pairs)
        value = None if full_scale in (None, _PEAK) else click.FLOAT(full_scale)
        scales = files.full_scales(pulse, value, drives) if full_scale else None
        written = replace(given, pulse=pulse)
        # Where other steps make another task, the file must not pass them off as its own.
        is_stepwise = task is not None and task.env.task.step is not None
        arguments = given.recorded if is_stepwise and written.is_resampled else written.arguments
        content = files.encoded(
            pulse, output.suffix.lower(), time_unit, scales, drives, given.task, arguments
        )
    write_file(output, content)
    report = {"output": str(output), "samples": len(pulse.samples), "dt": pulse.dt_ns}
    report |= {"full_scale": scales} if scales else {}
    report |= {"quadratures": [[pulse.channels[k] for k in p] for p in pairs]} if pairs else {}
    settings = Settings(task.id, replace(origin, arguments=arguments)) if task else None
    result = _scored(written, settings, notes) if settings else None
    rows = [(name.replace("_", " "), str(entry)) for name, entry in list(report.items())[1:]]
    if settings and result:
        report |= {"id": settings.task_id, **result, **settings.report()}
        metric = result["metric"]
        rows.append((f"{metric} on {settings.task_id}", shown(result, metric, ".12g")))
    if as_json:
        print_json(report | {"warnings": notes})
    else:
        if settings and result:
            click.echo(f"{settings.in_words()}\n")
        print_table(["", ""], rows)
        click.echo(f"\nWrote {output}")
    print_warnings(notes)


def _task_of(
    stored: "StoredPulse", origin: Origin, project: Project | None, notes: list[str]
) -> _NamedTask | None:
    if origin.task is None:
        return None
    try:
        (task_id,) = chosen_tasks(project, [origin.task])
        env = Settings(task_id, replace(origin, arguments=stored.recorded)).make(noise=False)
        controls = env.task.model.controls
        return _NamedTask(
            task_id, env, dict(zip(controls, stored.pulse.columns(controls), strict=True))
        )
    except (click.UsageError, ProjectError, ValueError) as error:
        notes.append(f"The pulse was not played, nor given its task's units and pairs. {error}")
        return None


def _labelled(stored: "StoredPulse", task: _NamedTask | None) -> tuple["Pulse", str]:
    """With the unit of each channel in its metadata, and the unit of time."""
    from qenvs.definition.units import channel_units
    from qenvs.pulses.units import NATURAL

    pulse, stated = stored.pulse, stored.units
    pulse = replace(pulse, units=stated.overall or pulse.units)
    if task:
        units = qenvs.registry[task.id].units
        found = stored.checked_units(channel_units(task.env.task, units), units)
        own = {pulse.channels[task.columns[control]]: unit for control, unit in found.items()}
        pulse = pulse if stated.overall else replace(pulse, units=units.get("energy", NATURAL))
        time_unit = units.get("time", stated.time[1])
    else:
        own = dict(stated.named)
        time_unit = stated.time[1] or ("ns" if pulse.units == "rad/ns" else "")
    metadata = {**pulse.metadata, "channel_units": own} if own else pulse.metadata
    return replace(pulse, metadata=metadata), time_unit


def _scored(written: "StoredPulse", settings: Settings, notes: list[str]) -> dict[str, Any] | None:
    """None, with a note, unless the task plays the very samples that were written."""
    from qenvs.definition.playback import clipping

    try:
        env = settings.make(**written.timing, noise=False)
        require_same_task(written, env)
        actions = written.pulse.to_actions(env.task.model.controls)
        if clipped := clipping("In its task it", actions, env.task.channels):
            raise ValueError(clipped)
        return played(env, actions)
    except (click.UsageError, ProjectError, ValueError) as error:
        notes.append(f"The pulse was not played. {error}")
        return None
