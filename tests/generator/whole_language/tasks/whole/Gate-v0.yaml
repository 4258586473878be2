spec: 1
id: whole/Gate-v0
description: A model written in place, with a gate on a subspace.
model:
  parameters:
    sum: 1
    l: {default: null}
  systems:
    j: {spin: 3/2}
  let:
    H: sum*j.jz + (0 if l is None else l*j.jz^2)
    phases: diag([1, 1j])
  controls: [u]
  hamiltonian: H + u*(j.jp + j.jm)/duration
target:
  gate: kron(phases*matrix([[0, 1], [1, 0]]), expm(-1j*gates.Z))*dag(gates.CZ)
  subspace: "[eigenstate(H, k) for k in range(4)]"
  up_to: local_z
horizon: 4
dt: 0.1
action_bound: sqrt(2)
observables: {m: j.jz}
reward: fidelity
