"""Where modules were before, since stored pickles and released programs name them so."""

from qenvs.support import former_paths

former_paths.keep(
    "qenvs",
    modules={
        "definition.recipe": "definition.bound",
        "envs.kinds": "envs.by_target",
        "factory": "registration.factory",
        "limits": "support.limits",
        "measurement.specimen": "measurement.measurables",
        "solver.backend": "numerics.backend",
        "solver.exponential": "numerics.exponential",
        "solver.kernels": "numerics.kernels",
        "solver.lanes": "numerics.batch_last",
        "suggest": "support.suggest",
        "testing.apparatus": "testing.noisy_setups",
        "testing.bench": "testing.task_under_test",
    },
    names={"Bench": "TaskUnderTest", "Recipe": "BoundDefinition", "Specimen": "Measurables"},
)
