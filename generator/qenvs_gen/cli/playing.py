"""Playing a pulse or a policy for a command, and printing what came of it."""

import itertools
from typing import TYPE_CHECKING, Any

import qenvs
from qenvs_gen.cli.common import print_table

if TYPE_CHECKING:
    from qenvs.robust import Swept

EPISODES = 1024


def default_episodes(env: Any, policy: Any) -> int:
    from qenvs.envs.chance import is_random, varies
    from qenvs.optimize.objective import has_noise

    differ = has_noise(env) or varies(env) if callable(policy) else is_random(env)
    return EPISODES if differ else 1


def played(env: Any, policy: Any, key: Any, episodes: int) -> dict[str, Any]:
    """One episode with this key, or the means of a run with it."""
    from qenvs.envs.base import RETURN
    from qenvs.robust.means import STEPS, final_means

    metric = env.performance_metric
    if episodes == 1:
        if callable(policy):
            episode = qenvs.unroll(env, policy, key)
            state, rewards = episode.state, episode.rewards
        else:
            state, rewards = env.rollout(policy, key)
        info = {name: float(value) for name, value in env.info(state).items()}
        total = float(rewards.sum())
        return {"steps": int(state.step), RETURN: total, "metric": metric, "info": info}
    means = final_means(env, policy, key, episodes)
    steps = round(means.pop(STEPS).value, 2)
    info = {name: mean.value for name, mean in means.items()}
    return {
        "steps": int(steps) if steps.is_integer() else steps,
        RETURN: info.pop(RETURN),
        "metric": metric,
        "info": info,
        "episodes": episodes,
        "errors": {name: mean.error for name, mean in means.items()},
    }


def shown(result: dict[str, Any], name: str, spec: str = ".6f") -> str:
    from qenvs.support.mean import Mean

    value = {"return": result["return"], **result["info"]}[name]
    return str(Mean(value, result["errors"][name])) if "errors" in result else f"{value:{spec}}"


def sweep_report(swept: "Swept") -> dict[str, Any]:
    points = {name: values.tolist() for name, values in swept.points.items()}
    summary = {"mean": float(swept.values.mean()), "worst": float(swept.values.min())}
    return {"metric": swept.metric, "points": points, "values": swept.values.tolist(), **summary}


def print_sweep(swept: "Swept") -> None:
    is_fidelity, points = swept.metric == "fidelity", itertools.product(*swept.points.values())
    rows = (
        [*(f"{x:.6g}" for x in point), f"{value:.9g}", *[f"{1 - value:.2e}"] * is_fidelity]
        for point, value in zip(points, swept.values.ravel(), strict=True)
    )
    print_table([*swept.points, swept.metric, *["1 - F"] * is_fidelity], rows)
