spec: 1
id: code/Repetition-v0
description: >
  Keep a logical bit alive in a ring of qubits, round by round. In a round the agent flips any
  qubits it likes, every qubit flips at random, and the parity of each pair of neighbours is read,
  sometimes wrongly. Each qubit's Z is a logical Z, and the return is the chance that one of them,
  read in a random round, gives the bit back. The reference flips a qubit when both of its checks
  fire, so it never mends two errors side by side.

model:
  parameters:
    d: {default: 7, type: int, min: 3, description: "The distance, which is the number of qubits."}
    p: {default: 0.02, min: 0, max: 0.5, description: Chance that a qubit flips in a round.}
    misread: {default: p, min: 0, max: 0.5, description: Chance that a check is reported wrongly.}
  systems:
    q: {levels: 2, count: d}
  controls:
    - {name: flip, count: d}
  initial_state: ket(0)
  observables:
    logical: sum(q[i].z for i in range(d)) / d

trajectories: true
step:
  - for: i in range(d)
    when: flip[i] == 1
    gate: q[i].x
  - for: i in range(d)
    channel:
      - sqrt(1 - p)
      - sqrt(p) * q[i].x
  - for: i in range(d)
    measure: q[i].z * q[(i + 1) % d].z
    readout_error: misread
    as: s{i}

horizon: 40
actions:
  flip: {values: [0, 1]}
reward:
  step: (1 + logical) / (2 * horizon)
metric: return
observation: {mode: record, history: 2}

reference_policy:
  actions:
    flip: array([1 if s[i - 1] < 0 and s[i] < 0 else 0 for i in range(d)])

checks:
  - name: the score of the local rule
    episodes: 1024
    expect: {logical: 0.87616452, return: 0.95773312}  # from tests/stabiliser/test_code_tasks.py
  - name: without corrections the flips pile up
    pulse: {flip: 0}
    episodes: 1024
    expect:
      logical: (1 - 2 * p)^horizon
      return: (1 + sum((1 - 2 * p)^(k + 1) for k in range(horizon)) / horizon) / 2
  - name: two wrong readings side by side make the rule flip a good qubit
    with: {d: 4, p: 0, misread: 0.3, horizon: 2}
    episodes: 1024
    expect:
      logical: 1 - 2 * misread^2

references:
  - Kelly et al., Nature 519, 66 (2015)
  - Lang and Büchler, SciPost Phys. 4, 007 (2018)
