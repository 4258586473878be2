"""Where modules were before, since stored pickles or the user's pages name them so."""

from qenvs.support import former_paths

former_paths.keep(
    "qenvs",
    modules={
        "algebra": "operators",
        "algebra.deferred": "expressions.deferred",
        "algebra.formulas": "definition.spectral_density",
        "algebra.sites": "operators.sites",
        "algebra.tensor": "operators.tensor",
        "definition.policy": "definition.task",
        "definition.recipe": "definition.bound",
        "envs.kinds": "envs.by_target",
        "solver": "engines.amplitudes",
        "solver.densities": "engines.amplitudes.densities",
        "solver.kernels": "numerics.kernels",
        "solver.kets": "engines.amplitudes.kets",
        "solver.precision": "engines.amplitudes.precision",
    },
    names={"Recipe": "BoundDefinition"},
)
