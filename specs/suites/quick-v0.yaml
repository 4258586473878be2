spec: 1
suite: quick-v0
description: >
  Four cheap tasks of four kinds, to try an algorithm in a few minutes. The budgets are too small to
  solve them all. The anchors are those of control-v0, feedback-v0 and codes-v0, whose pages say
  where they come from.

tasks:
  - {id: qubit/StateTransfer-v0, steps: 2e5, zero: 0.063, one: 1, description: A continuous pulse.}
  - {id: spin/BangBang-v0, steps: 3e5, zero: 0.695, one: 1, description: A discrete pulse.}
  - {id: feedback/Hold-v0, steps: 5e5, zero: 0.476, one: 0.655, description: Feedback.}
  - {id: code/SurfaceMemory-v0, with: {d: 3}, steps: 3e5, zero: 0.5, one: 0.9803, description: Decoding.}
