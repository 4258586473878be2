spec: 1
id: whole/State-v0
description: A target on one system, from a thermal state.
model: Chain-v0
initial_state: gibbs(H0, 2)
target:
  state: dm(unit(ket(0) + 1j*ket(1)))
  of: [c]
horizon: 2
dt: 0.1
action_bound: 1
reward: {final: -log(1 - fidelity)}
