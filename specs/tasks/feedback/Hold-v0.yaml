spec: 1
id: feedback/Hold-v0
description: >
  Keep a decaying atom excited, seeing only the homodyne current of its fluorescence. Each step
  begins with a rotation about y, and the return is the mean excited population. The reference
  turns the atom in proportion to the last current; as the steps get short, it holds the population
  at 1 / (2 - efficiency). An agent that filters the record can do better.

model:
  units: {time: lifetime, energy: 1/lifetime}
  parameters:
    efficiency:
      default: 0.5
      above: 0
      max: 1
      description: Share of the fluorescence that is detected.
  systems:
    atom: {levels: [g, e]}
  controls: [theta]
  dissipators:
    - {operator: atom.a, rate: 1, monitor: homodyne, efficiency: efficiency, as: current}
  initial_state: ket('g')
  observables:
    excited: atom.proj('e')

step:
  - gate: expm(-0.5j * theta * atom.y)
  - evolve: dt

horizon: 200
dt: 0.05
action_bound: pi
reward:
  step: excited / horizon
metric: return
observation: {mode: record}

reference_policy:
  actions:
    theta: 2 * current * dt / sqrt(efficiency)

checks:
  - name: the reference policy's score
    episodes: 256
    expect: {return: 0.60066201, excited: 0.62318491}  # from tests/data/feedback_cases.json
    tolerance: 2e-3
  - name: after one pi pulse the atom decays, on average, as if nobody watched
    pulse:
      theta: pi if t < dt else 0
    episodes: 256
    expect:
      return: (1 - exp(-duration)) / (exp(dt) - 1) / horizon
    tolerance: 2e-3

references:
  - Wang and Wiseman, Phys. Rev. A 64, 063810 (2001)
