spec: 1
id: benchmark/SurfaceCircuit-v0
description: >
  A rotated surface code whose checks are read through ancillas, by four layers of noisy CNOTs.
model:
  parameters:
    d: {default: 5, type: int, min: 3}
    p: {default: 0.003, min: 0, max: 0.5}
  systems:
    q: {levels: 2, count: 2 * d^2 - 1}
  let:
    half: (d + 1) // 2
    each: (d - 1) * half  # the X checks come first, then as many Z checks
    ancilla(k): d^2 + k
    band(k): 1 + k % each // half
    along(k): 2 * (k % half) + (band(k) + k // each) % 2
    row(k, layer): along(k) - 1 + layer // 2 if k < each else band(k) - 1 + layer % 2
    column(k, layer): band(k) - 1 + layer % 2 if k < each else along(k) - 1 + layer // 2
    meets(k, layer): min(row(k, layer), column(k, layer)) >= 0 and max(row(k, layer), column(k, layer)) < d
    met(k, layer): row(k, layer) * d + column(k, layer)
    cnot(i, j): q[i].proj(0) + q[i].proj(1) * q[j].x
    coupling(k, j): cnot(ancilla(k), j) if k < each else cnot(j, ancilla(k))
    pauli(i, m): 1 if m == 0 else q[i].x if m == 1 else q[i].y if m == 2 else q[i].z
    errors(i, j): "[sqrt(p / 15 if m > 0 else 1 - p) * pauli(i, m // 4) * pauli(j, m % 4) for m in range(16)]"
    couple(k, layer): coupling(k, met(k, layer)) if meets(k, layer) else 1
    depolarise(k, layer): errors(ancilla(k), met(k, layer)) if meets(k, layer) else [1]
    hadamard(k): (q[ancilla(k)].x + q[ancilla(k)].z) / sqrt(2)
  controls: [guess]
  initial_state: ket(0)
  observables:
    logical: prod(q[c].z for c in range(d))

trajectories: true
step:
  - {for: k in range(each), gate: hadamard(k)}
  - {for: k in range(2 * each), gate: "couple(k, 0)"}
  - {for: k in range(2 * each), channel: "depolarise(k, 0)"}
  - {for: k in range(2 * each), gate: "couple(k, 1)"}
  - {for: k in range(2 * each), channel: "depolarise(k, 1)"}
  - {for: k in range(2 * each), gate: "couple(k, 2)"}
  - {for: k in range(2 * each), channel: "depolarise(k, 2)"}
  - {for: k in range(2 * each), gate: "couple(k, 3)"}
  - {for: k in range(2 * each), channel: "depolarise(k, 3)"}
  - {for: k in range(each), gate: hadamard(k)}
  - {for: k in range(2 * each), measure: "q[ancilla(k)].z", readout_error: p, as: "s{k}"}
  - {for: k in range(2 * each), reset: "q[ancilla(k)]"}

horizon: d
actions:
  guess: {values: [0, 1]}
reward:
  final: (1 + (1 - 2 * guess) * logical) / 2
metric: return
observation: {mode: record}
