spec: 1
id: feedback/Dolinar-v0
description: >
  Tell two weak coherent pulses apart by displacing the light before a photon counter. The qubit
  stands for the sign that was sent, so its state is the receiver's belief. The reward is the gain
  in the probability of guessing right. The reference is Dolinar's receiver, which reaches
  Helstrom's bound, 0.8710 at the default, as the steps get short and the displacement unlimited.

model:
  units: {time: pulse length, energy: 1/pulse length}
  parameters:
    photons: {default: 0.2, above: 0, description: Mean photon number of either pulse.}
  systems:
    sign: {levels: 2}
  controls: [beta]
  dissipators:
    - {operator: sqrt(photons) * sign.z + beta, rate: 1 / duration, monitor: counting, as: clicks}
  initial_state: (dm(ket(0)) + dm(ket(1))) / 2
  observables: {z: sign.z}

horizon: 20
dt: 1 / horizon
action_bound: 4
quantities:
  success: (1 + abs(z)) / 2
reward: success
observation: {mode: record}

reference_policy:  # every click swaps the guess
  memory:
    guess: {start: 1, next: guess * (1 - 2 * (clicks % 2))}
  actions:
    beta: -guess * sqrt(photons / (1 - exp(-4 * photons * (step_index + 0.5) / horizon)))

checks:
  - name: the reference policy's score
    episodes: 1024
    expect: {success: 0.86228476}  # from tests/data/feedback_cases.json
    tolerance: 2e-4
  - name: Kennedy's receiver cancels one pulse, and errs if the other gives no click
    pulse: {beta: -sqrt(photons)}
    episodes: 1024
    expect:
      success: 1 - exp(-4 * photons) / 2
    tolerance: 2e-4
  - name: without a displacement the clicks say nothing
    pulse: {beta: 0}
    episodes: 1024
    expect: {success: 1/2}

references:
  - Cook, Martin and Geremia, Nature 446, 774 (2007)
