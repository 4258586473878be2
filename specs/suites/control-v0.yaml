spec: 1
suite: control-v0
description: >
  States, gates and batteries, with no measurement during an episode. Zero is the mean return of the
  random policy and one is that of the best fixed pulse, both rounded from the baselines at this
  suite's release, unless a remark says otherwise. Left out as too slow to train on are
  fluxonium/XGate-v0, ion/MolmerSorensen-v0, spin/QAOA-v0 and the gates on several transmons.

tasks:
  - {id: qubit/StateTransfer-v0, steps: 2e6, zero: 0.063, one: 1}
  - {id: qubit/DampedHadamard-v0, steps: 2e6, zero: 0.165, one: 0.6047}
  - {id: qubit/Decoupling-v0, steps: 2e6, zero: 0.638, one: 0.969}
  - {id: transmon/XGate-v0, steps: 2e6, zero: 0.088, one: 0.6667}
  - {id: transmon/SXGate-v0, steps: 2e6, zero: -0.187, one: 0.3333}
  - {id: transmon/RobustXGate-v1, steps: 2e6, zero: 0.079, one: 0.6664}
  - {id: rydberg/CZGate-v0, steps: 2e6, zero: -0.07, one: 0.4}
  - {id: transfer/LambdaSTIRAP-v0, steps: 2e6, zero: 0.037, one: 1}
  - {id: transfer/FourLevel-v0, steps: 2e6, zero: 0.5, one: 23.79}
  - {id: battery/TwoLevel-v0, steps: 2e6, zero: 0.063, one: 1}
  - {id: battery/Dicke-v1, steps: 2e6, zero: 0.46, one: 2.588}
  - {id: battery/DickeLocal-v2, steps: 2e6, zero: 0.418, one: 2.431}
  - {id: spin/BangBang-v0, steps: 2e6, zero: 0.695, one: 1}
  - id: cavity/Snap-v0
    steps: 5e5
    zero: 0.041
    one: 1
    description: The random policy over 8,192 episodes, and the reference pulse.
  - id: circuit/Compile-v0
    steps: 1e7
    zero: -0.955
    one: -0.582
    description: The target is drawn, so one is the baseline agent.
