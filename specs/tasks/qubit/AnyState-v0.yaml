spec: 1
id: qubit/AnyState-v0
description: >
  Steer a detuned qubit from a random state to a random goal, which the agent is shown. The reward
  is the gain in fidelity. The reference takes the long way round: it turns the qubit to level 0 by
  feedback, and from there to the goal with one resonant pulse.

model:
  units: {time: 1/detuning, energy: detuning}
  parameters:
    detuning: {default: 1, description: Qubit frequency in the frame of the drive.}
  systems:
    q: {levels: 2}
  controls: [ux, uy]
  hamiltonian: (detuning * q.z + ux * q.x + uy * q.y) / 2
  initial_state: ket(0)
  observables: {x: q.x, y: q.y, z: q.z}

random:
  start: {haar_ket: [q]}
  goal: {haar_ket: [q], shown: true}
let:
  along(axis): abs(dag(goal) * (1 + axis) * goal) - 1
  theta: atan2(sqrt(along(q.x)^2 + along(q.y)^2), along(q.z))
  phi: atan2(along(q.y), along(q.x))
  second: horizon // 2  # the steps of the second leg

initial_state: start
target:
  state: goal

horizon: 20
dt: 0.2
action_bound: 2
reward: fidelity
observation: {mode: expectations}

reference_policy:
  memory:
    rate:
      start: 0
      next: >
        -min(atan2(sqrt(x^2 + y^2), z) / dt, 2) if step_index < horizon - second
        else theta / (second * dt)
    azimuth:
      start: 0
      next: >
        atan2(y, x) if step_index < horizon - second
        else phi - detuning * dt * (horizon - step_index - 0.5)
  actions:
    ux: -rate * sin(azimuth)
    uy: rate * cos(azimuth)

checks:
  - name: the reference reaches every goal, and a random start is half way there
    episodes: 1024
    expect: {fidelity: 1, return: 1/2}
    tolerance: 2e-5  # held steps lose (detuning * dt)^2 / 24 of an angle of at most pi

references:
  - Haug et al., Mach. Learn. Sci. Technol. 2, 01LT02 (2021)
