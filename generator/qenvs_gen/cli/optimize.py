"""`optimize`."""

import dataclasses
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import qenvs
from qenvs_gen.cli.loading import chosen_tasks, project_options, refusals
from qenvs_gen.cli.options import FILE, SEED, output_option, plot_option, set_option, sweep_option
from qenvs_gen.cli.playing import sweep_report
from qenvs_gen.cli.printing import print_json, print_table, print_warnings
from qenvs_gen.cli.saving import INTERRUPTED, save
from qenvs_gen.cli.stored_files import Settings, actions_of, read_pulse
from qenvs_gen.project import Project
from qenvs_gen.syntax.diagnostics import ProjectError

if TYPE_CHECKING:
    from qenvs.optimize import Optimum

_COUNT = click.IntRange(min=1)


@click.command(context_settings={"show_default": True})
@click.argument("task_id", metavar="[ID]", required=False)
@click.option("--starts", type=_COUNT, default=4, help="How many random pulses to start from.")
@click.option(
    "--iterations", type=_COUNT,
    help="The most for one start: 1000, 150 against noise, and 300 if the task measures.",
)  # fmt: skip
@click.option("--seed", type=SEED, default=0, help="Of the starts and the noise.")
@click.option("--maximize", default="return", metavar="NAME", help="Or a key of the final info.")
@click.option(
    "--robust", type=click.Choice(["mean", "cvar", "worst"]), is_flag=False, flag_value="mean",
    help="Maximise the mean (if bare), the lowest tenth or the worst, over the noise or a sweep.",
)  # fmt: skip
@click.option(
    "--episodes", type=_COUNT, default=64,
    help="Of one gradient, with --robust or if the task measures or draws.",
)  # fmt: skip
@click.option(
    "--initial", type=FILE,
    help="A Pulse file or a table that replaces the first start. Its task and arguments apply.",
)  # fmt: skip
@click.option("--radius", multiple=True, metavar="A,B=R", help="Keep sqrt(A^2 + B^2) within R.")
@click.option(
    "--slew", multiple=True, metavar="A=S",
    help="Keep neighbouring samples of A within S * dt. May be repeated.",
)  # fmt: skip
@click.option("--zero-ends", is_flag=True, help="Make the first and the last samples 0.")
@click.option(
    "--bandwidth", type=float, metavar="F",
    help="The highest frequency in the samples, in cycles per unit time.",
)  # fmt: skip
@sweep_option
@click.option(
    "--shortest", type=float, metavar="VALUE",
    help="Change dt to the least at which the metric reaches VALUE.",
)  # fmt: skip
@output_option("The Pulse file to write. Default: <Name>-vN.pulse.json, numbered if that exists.")
@plot_option()
@set_option
@project_options
def optimize(
    task_id: str | None,
    initial: Path | None,
    output: Path | None,
    plot: Path | None,
    settings: dict[str, Any],
    project: Project | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Search for a task's best pulse, and save it as a Pulse file."""
    from qenvs.envs.chance import has_noise
    from qenvs.optimize import Interrupted, NoFiniteStart
    from qenvs.optimize.shortest import Unreachable

    if task_id is None and initial is None:
        raise click.UsageError("Give a task's ID, or an --initial pulse that names its task.")
    chosen = chosen_tasks(project, [] if task_id is None else [task_id])
    stored, origin = read_pulse(initial) if initial else (None, None)
    task_id = origin.task_among(chosen) if origin and task_id is None else chosen[0]
    applied = Settings(task_id, origin, settings)
    env, is_complete = applied.make(), True
    with refusals(task_id), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        warnings.simplefilter("always", RuntimeWarning)
        try:
            first = actions_of(stored, env, applied) if stored else None
            best = qenvs.optimize.optimize(env, initial=first, **options)
        except Interrupted as interruption:
            best, is_complete = interruption.best, False
        except (NoFiniteStart, Unreachable) as error:
            raise ProjectError(f"{task_id}: {error}") from None

    notes = list(dict.fromkeys(str(warning.message) for warning in caught))
    if not is_complete:
        notes.append("The search was interrupted; this is the best pulse so far.")
        if best.replay:
            notes.append(str(best.replay.warning("It")))
    if has_noise(env) and options["sweep"]:
        notes.append("The sweep took the place of the task's noise.")
    elif has_noise(env) and not best.robust:
        notes.append("The task's noise was left out. --robust takes it into account.")
    file = save(best.pulse.to_json().encode(), output, task_id, "pulse.json", notes)
    if as_json:
        report = {"id": task_id, **applied.report(), **_report(best)}
        print_json(report | {"output": str(file), "warnings": notes})
    else:
        if origin:
            click.echo(f"{applied.in_words()}\n")
        _print(best, file, options["shortest"] is not None)
    print_warnings(notes)
    if plot:
        title = f"{task_id}: optimised pulse"
        title += ", played without noise" if has_noise(env) else ""
        if options["shortest"] is not None:
            env = applied.make(dt=best.pulse.dt_ns)
        nominal, units = env.unobserved(noise=False), qenvs.registry[task_id].units
        qenvs.plotting.plot_episode(nominal, best.actions, plot, title, units, metric=best.metric)
    click.get_current_context().exit(
        int(output not in (None, file)) if is_complete else INTERRUPTED
    )


def _report(best: "Optimum") -> dict[str, Any]:
    report: dict[str, Any] = {
        "maximize": best.maximize,
        "robust": best.robust,
        "value": best.value,
        "return": best.nominal_return,
        "metric": best.metric,
        "info": dict(best.info),
        "dt": best.pulse.dt_ns,
        "duration": best.pulse.dt_ns * len(best.actions),
        "starts": [dataclasses.asdict(start) for start in best.starts],
        "replay": best.replay and best.replay.as_data(),
    }
    if best.swept:
        report["sweep"] = sweep_report(best.swept)
    if fresh := best.evaluation:
        names = ("n", "mean", "mean_interval", "cvar", "cvar_interval", "min")
        report["fresh"] = {"value": best.fresh_value, "error": best.fresh_error}
        report["fresh"] |= {name: getattr(fresh, name) for name in names}
    return report | ({"errors": dict(best.errors)} if best.errors else {})


def _print(best: "Optimum", file: Path, is_shortest: bool) -> None:
    aim = f"{best.robust} {best.maximize}" if best.robust else best.maximize
    starts = ((k, f"{s.value:.9g}", s.iterations, s.status) for k, s in enumerate(best.starts, 1))
    if best.without_gradients:
        click.echo(f"The search used no gradients, because {best.without_gradients}.")
    print_table(["start", aim, "iterations", "status"], starts)
    click.echo()
    rows, dt = _scores(best, aim), best.pulse.dt_ns
    rows += best.replay.rows() if best.replay else []
    if is_shortest:
        rows += [("duration", f"{dt * len(best.actions):.6g}"), ("dt", repr(dt))]
    print_table(["", ""], rows)
    click.echo(f"\nWrote {file}")


def _scores(best: "Optimum", aim: str) -> list[tuple[str, str]]:
    from qenvs.support.mean import Mean

    def metric(value: float) -> str:
        is_close = best.metric == "fidelity" and 0 < 1 - value < 0.01
        return f"{value:.9g} (1 - {1 - value:.1e})" if is_close else f"{value:.9g}"

    assert best.metric and best.metric_value is not None  # every task has one
    values = {"return": best.nominal_return, best.metric: best.metric_value}
    if best.errors and best.evaluation and not best.robust:
        where = f"{best.evaluation.n} fresh episodes"
        return [(f"mean {n}, {where}", str(Mean(v, best.errors[n]))) for n, v in values.items()]
    before, after = "mean " if best.errors else "", " without noise" if best.robust else ""
    rows = [
        (f"{before}{name}{after}", f"{value:.9g}" if name == "return" else metric(value))
        for name, value in values.items()
    ]
    if best.swept:
        found, where = sweep_report(best.swept), f"on {best.swept.values.size} points"
        rows += [(f"{n} {best.metric} {where}", metric(found[n])) for n in ("mean", "worst")]
    if fresh := best.evaluation:
        lines = {aim: f"{best.fresh_value:.9g}"}
        known = {"mean": fresh.mean, "cvar": fresh.cvar}
        lines |= {f"{n} {best.metric}": metric(v) for n, v in known.items() if v is not None}
        rows += [(f"{name}, {fresh.n} fresh episodes", text) for name, text in lines.items()]
    return rows
