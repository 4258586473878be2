spec: 1
id: feedback/Cooling-v0
description: >
  Cool an oscillator whose position is watched, by pushing on it. The measurement tells the agent
  where the oscillator is, and heats it. The agent sees the conditioned means of position and
  momentum, and the return is minus the mean number of phonons. The state stays Gaussian, so the
  reference, a linear-quadratic regulator, is a known answer to hold a learner against.

model:
  units: {time: half period, energy: 1/half period}
  parameters:
    levels: {default: 28, type: int, min: 2, description: Fock states that are kept.}
    omega: {default: pi, unit: 1/half period, description: Frequency of the oscillator.}
    gamma:
      default: pi
      above: 0
      unit: 1/half period
      description: Strength of the measurement; it adds gamma / 4 phonons per unit time.
  systems:
    mode: {levels: levels}
  let:
    X: (mode.a + mode.adag) / sqrt(2)
    P: 1j * (mode.adag - mode.a) / sqrt(2)
  controls: [force]
  hamiltonian: omega * mode.n - force * X
  dissipators:
    - {operator: X, rate: gamma / 2, monitor: homodyne, as: current}
  initial_state: mode.coherent(1)
  observables: {x: X, p: P, phonons: mode.n}

horizon: 54
dt: 1 / 18
action_bound: 50
observables: [x, p]
reward:
  step: -phonons / horizon
metric: return
observation: {mode: expectations}

reference_policy:  # the linear-quadratic regulator of the default parameters
  actions:
    force: -13.4946 * x - 19.2723 * p

checks:
  - name: the reference policy's score
    episodes: 128
    expect: {return: -0.41425837, phonons: 0.32798084}  # from tests/data/feedback_cases.json
    tolerance: 2e-3
  - name: on average the oscillator swings about the force's rest point, and is heated
    with: {horizon: 9}
    pulse: {force: omega}
    episodes: 512
    expect:  # after a quarter of a period
      x: 1
      p: 1 - sqrt(2)
      phonons: 2 - sqrt(2) + gamma * duration / 4
    tolerance: 2e-3

references:
  - Doherty and Jacobs, Phys. Rev. A 60, 2700 (1999)
  - Wang, Ashida and Ueda, Phys. Rev. Lett. 125, 100401 (2020)
