"""Where modules were before, since stored pickles name them so."""

from qenvs.support import former_paths

former_paths.keep(
    "qenvs",
    modules={
        "definition.recipe": "definition.bound",
        "envs.kinds": "envs.by_target",
        "solver.kernels": "numerics.kernels",
    },
    names={"Recipe": "BoundDefinition"},
)
