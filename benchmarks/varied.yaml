# Specs for beside_dynamiqs.py. Each gets `reward: fidelity` and `observation: {mode: time}`.
fluxonium:  # an X gate in the laboratory frame
  model:
    systems: {f: {levels: 30}}
    let:
      flux: 2^0.25 * (f.a + f.adag)
      charge: 0.5j * 2^-0.25 * (f.adag - f.a)
      rest: 2*pi * (sqrt(8) * f.n + 2 * plus_hc(expm(1j * flux)))
      w: 2*pi * 0.58
    controls: [i, q]
    hamiltonian: rest + 2*pi * (i * cos(w * t) + q * sin(w * t)) * charge
    initial_state: eigenstate(rest, 0)
  target: {gate: gates.X, subspace: "[eigenstate(rest, k) for k in range(2)]"}
  horizon: 20
  dt: 1
  action_bound: 0.3

coupler:  # a CZ through a tunable coupler, with counter-rotating terms
  model:
    systems: {a: {levels: 4}, c: {levels: 4}, b: {levels: 4}}
    let:
      duffing(n, w): w * n - 0.11 * n * (n - 1)
      exchange: 0.08 * (c.a + c.adag) * (a.a + a.adag + b.a + b.adag)
    controls: [u]
    hamiltonian: 2*pi * (duffing(a.n, 5) + duffing(c.n, 6.5 + u) + duffing(b.n, 4.8) + exchange)
    initial_state: ket(0, 0, 0)
  target: {gate: gates.CZ, subspace: "[ket(j, 0, k) for j in range(2) for k in range(2)]"}
  horizon: 60
  dt: 0.5
  action_bound: 1.3

lab-qubit:
  model: &driven
    systems: {q: {levels: 2}}
    controls: [u]
    hamiltonian: 5*pi * q.z + u * cos(10*pi * t) * q.x
    initial_state: ket(0)
  <<: &short {target: {state: ket(1)}, horizon: 20, dt: 1, action_bound: 0.3}

lab-qubit-open:
  model: {<<: *driven, dissipators: [{operator: q.a, rate: 0.01}]}
  <<: *short

lab-transmon-drawn:
  model:
    systems: {q: {levels: 5}}
    random: {delta: {between: [-0.01, 0.01]}}
    controls: [u, v]
    hamiltonian: >
      (10*pi + delta) * q.n - q.n * (q.n - 1)
      + (u * cos(10*pi * t) + v * sin(10*pi * t)) * (q.a + q.adag)
    initial_state: ket(0)
  <<: *short

chirp:
  model: {<<: *driven, hamiltonian: 0.1 * (t - 10) * q.z + u * cos(t^2 / 4) * q.x}
  <<: *short

narrow-pulse:
  model: {<<: *driven, hamiltonian: q.z + 20 * u * exp(-((t - 7.3) / 0.05)^2) * q.x}
  <<: *short

steered-carrier:  # a control sets the frequency
  model: {<<: *driven, controls: [u, w], hamiltonian: 3 * q.z + u * cos((6 + w) * t) * q.x}
  <<: *short

stiff-decay:
  model:
    systems: {q: {levels: 3}}
    controls: [u]
    hamiltonian: 30 * u * (q.a + q.adag)
    dissipators: [{operator: "q.proj(1) * q.a", rate: 1000}]
    initial_state: ket(0)
  <<: *short

kerr-80:  # a stiff spectrum, of which the state uses little
  model:
    systems: {c: {levels: 80}}
    controls: [u, v]
    hamiltonian: 0.05 * c.n * (c.n - 1) + u * (c.a + c.adag) + 1j * v * (c.adag - c.a)
    initial_state: ket(0)
  <<: *short

cavity-open:
  model:
    systems: {c: {levels: 12}, q: {levels: 2}}
    controls: [u, v]
    hamiltonian: 0.5 * c.n * q.z + u * (c.a + c.adag) + v * q.x
    dissipators: [{operator: c.a, rate: 0.02}, {operator: q.a, rate: 0.01}]
    initial_state: ket(0, 0)
  <<: *short
  target: {state: "ket(1, 1)"}

rabi-modulated-open:
  model:
    systems: {c: {levels: 8}, q: {levels: 2}}
    controls: [u]
    hamiltonian: 2 * c.n + q.z + (0.1 + u * cos(4 * t)) * (c.a + c.adag) * q.x
    dissipators: [{operator: c.a, rate: 0.05}]
    initial_state: ket(0, 0)
  <<: *short
  target: {state: "ket(1, 1)"}

ising-8:
  model: &chain
    systems: {s: {levels: 2, count: 8}}
    let:
      bonds: sum(s[k].z * s[k + 1].z for k in range(7))
      field: sum(s[k].x for k in range(8))
    controls: [u]
    hamiltonian: bonds + 3 * u * field
    initial_state: ket(0)
  <<: *short
  dt: 0.25

ising-8-modulated:
  model: {<<: *chain, hamiltonian: bonds + 3 * u * cos(2 * t) * field}
  <<: *short
  dt: 0.25

ising-8-gate:
  model: *chain
  <<: *short
  target: {gate: gates.X}
  dt: 0.25

drawn-rate:
  model:
    systems: {q: {levels: 4}}
    random: {gamma: {between: [0.01, 0.1]}, delta: {normal: 0.1}}
    controls: [u]
    hamiltonian: delta * q.n - q.n * (q.n - 1) + u * (q.a + q.adag)
    dissipators: [{operator: q.a, rate: gamma}]
    initial_state: ket(0)
  <<: *short
