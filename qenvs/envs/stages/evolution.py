"""The quantum state over one `dt`."""

from dataclasses import replace

from qenvs.algebra.deferred import TIME
from qenvs.envs.stages.base import Flow, Stage
from qenvs.numerics.kernels import constant
from qenvs.solver.plan import Plan


class Evolution(Stage):
    """Prepares the state, then lets the Hamiltonian and the dissipators act on it."""

    def __init__(self, plan: Plan, dt: float) -> None:
        self.plan, self.dt = plan, dt

    def start(self, flow: Flow) -> tuple[Flow, None]:
        return replace(flow, x=self.plan.initial(flow.bindings)), None

    def advance(self, flow: Flow, carry: None) -> tuple[Flow, None]:
        x = flow.if_running(self.plan.advance(flow.x, flow.bindings, flow.step), flow.x)
        t = constant(flow.steps_taken) * self.dt  # a running sum would gather rounding
        return flow.bound({TIME: t}, x=x, t=t), None
