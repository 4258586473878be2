"""Playing a pulse or a policy for a command, and reporting what came of it."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qenvs.envs import Environment
    from qenvs.envs.policies import Policy
    from qenvs.robust import Swept
    from qenvs.support.mean import Mean

EPISODES = 1024


def played(
    env: "Environment", policy: "Policy", seed: int = 0, episodes: int | None = None
) -> dict[str, Any]:
    """One episode with the seed's key, or the means of several; by default, if episodes differ."""
    import jax

    from qenvs.envs.chance import has_noise, is_random, varies
    from qenvs.robust.means import STEPS, final_means

    differ = has_noise(env) or varies(env) if callable(policy) else is_random(env)
    episodes = episodes or (EPISODES if differ else 1)
    means = final_means(env, policy, jax.random.key(seed), episodes if episodes > 1 else None)
    steps = round(means.pop(STEPS).value, 2)
    info = {name: mean.value for name, mean in means.items()}
    result: dict[str, Any] = {"steps": int(steps) if steps.is_integer() else steps}
    result |= {"return": info.pop("return"), "metric": env.performance_metric, "info": info}
    if episodes == 1:
        return result
    return result | {"episodes": episodes, "errors": {name: m.error for name, m in means.items()}}


def mean_of(result: dict[str, Any], name: str) -> "Mean":
    from qenvs.support.mean import Mean

    value = {"return": result["return"], **result["info"]}[name]
    return Mean(value, result.get("errors", {}).get(name, 0.0))


def shown(result: dict[str, Any], name: str, spec: str = ".6f") -> str:
    mean = mean_of(result, name)
    return str(mean) if "errors" in result else format(mean.value, spec)


def sweep_report(swept: "Swept") -> dict[str, Any]:
    points = {name: values.tolist() for name, values in swept.points.items()}
    summary = {"mean": float(swept.values.mean()), "worst": float(swept.values.min())}
    return {"metric": swept.metric, "points": points, "values": swept.values.tolist(), **summary}
