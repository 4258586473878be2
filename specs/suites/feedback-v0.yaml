spec: 1
suite: feedback-v0
description: >
  Tasks in which the agent must act on what it observes. Zero is the mean return of the random
  policy, and one is that of the baseline in the remark, which was the best. Both are rounded from
  the baselines at this suite's release. Each budget is at most about a minute of our
  agent's training on one core.

tasks:
  - {id: feedback/Hold-v0, steps: 4e6, zero: 0.476, one: 0.655, description: An agent.}
  - {id: feedback/Purification-v0, steps: 7e6, zero: 0.4763, one: 0.4894, description: The reference.}
  - {id: feedback/HalfParity-v0, steps: 2e6, zero: -0.251, one: 0.292, description: An agent.}
  - {id: feedback/Reset-v0, steps: 3e6, zero: 0.006, one: 0.664, description: An agent.}
  - {id: feedback/Dolinar-v0, steps: 1e7, zero: 0.298, one: 0.3612, description: The reference.}
  - {id: feedback/Cooling-v0, steps: 1e5, zero: -11.83, one: -0.416, description: The reference.}
  - {id: feedback/FockState-v0, steps: 3e5, zero: 0.21, one: 0.761, description: The reference.}
  - {id: feedback/ThermalPurification-v0, steps: 8e6, zero: 0.306, one: 0.797, description: The reference.}
  - {id: feedback/BitFlipCode-v0, steps: 9e6, zero: 0.498, one: 0.884, description: The reference.}
  - {id: feedback/BinomialCode-v0, steps: 3e6, zero: -0.838, one: -0.089, description: An agent.}
  - {id: sensing/Ramsey-v0, steps: 4e6, zero: -0.009, one: 0.931, description: The reference.}
  - {id: qubit/AnyState-v0, steps: 3e6, zero: 0, one: 0.5, description: The reference.}
