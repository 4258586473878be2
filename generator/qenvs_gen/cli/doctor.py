"""`doctor`."""

import math
import platform
from importlib import metadata
from typing import Any

import click

import qenvs
from qenvs_gen.cli.options import json_option
from qenvs_gen.cli.printing import print_json, print_table, print_warnings

_NEEDED = ("jax", "jaxlib", "dynamiqs", "equinox", "numpy", "scipy")
_OPTIONAL = ("gymnasium", "hypothesis", "openpulse", "optax", "qutip")


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Report versions, devices and precision, and play one pulse whose result is known."""
    import jax

    installed = {each.name.lower(): each.version for each in metadata.distributions()}
    env = qenvs.make("qubit/StateTransfer-v0")
    rewards = env.rollout(jax.numpy.ones((env.horizon, 1)))[1]
    error = abs(float(rewards.sum()) - math.sin(env.duration / 2) ** 2)
    problems = []
    if not error < 1e3 * jax.numpy.finfo(rewards.dtype).eps:
        problems.append(f"A Rabi oscillation is off by {error:.1e}.")
    if "qenvs" in installed:
        problems.append("The distribution qenvs is installed too, and shares our import name.")
    versions = {"qenvs-gen": qenvs.__version__, "python": platform.python_version()}
    report: dict[str, Any] = {
        "versions": versions | {name: installed.get(name) for name in (*_NEEDED, *_OPTIONAL)},
        "platform": platform.platform(),
        "devices": [f"{d.platform}:{d.id} ({d.device_kind})" for d in jax.devices()],
        "precision": str(rewards.dtype),
        "error": error,
    }
    if as_json:
        print_json({"ok": not problems, **report, "problems": problems})
    else:
        rows = [(name, version or "not installed") for name, version in report["versions"].items()]
        rows += [("platform", report["platform"]), ("devices", ", ".join(report["devices"]))]
        advice = "" if report["precision"] == "float64" else "; JAX_ENABLE_X64=1 gives float64"
        rows += [("precision", f"{report['precision']} in Python{advice}. Commands use float64.")]
        print_table(["", ""], [*rows, ("error of a Rabi oscillation", f"{error:.1e}")])
        print_warnings(problems)
    click.get_current_context().exit(int(bool(problems)))
