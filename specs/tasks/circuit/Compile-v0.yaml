spec: 1
id: circuit/Compile-v0
description: >
  Approximate a random one-qubit gate with as few as possible of three fixed gates. The agent is
  shown the goal and the product so far. Each step pays the gain in fidelity less a fixed cost, and
  the episode ends above a fidelity of 0.99. There is no reference, since a good agent must search.

model:
  units: {time: gate, energy: 1/gate}
  systems:
    q: {levels: 2}
  controls: [choice]
  initial_state: ket(0)

random:
  goal: {haar_unitary: 2, shown: true}
let:
  basis: "[(1 + 2j * axis) / sqrt(5) for axis in [q.x, q.y, q.z]]"

step:
  - gate: basis[choice]
target:
  gate: goal

horizon: 60
actions:
  choice: {values: [0, 1, 2]}
reward:
  gain: fidelity
  step: -1 / horizon
stop_when: fidelity > 0.99

checks:
  - name: a blind gate gains nothing, since the mean of abs(Tr U)^2 over Haar's measure is 1
    with: {horizon: 1}
    pulse: {choice: 1}
    episodes: 4096
    expect: {fidelity: (2 + 1) / 6, return: -1, leakage: 0}

references:
  - Moro, Paris, Restelli and Prati, Commun. Phys. 4, 178 (2021)
