spec: 1
suite: codes-v0
description: >
  Encoding, protecting and decoding with stabiliser codes. Zero is the mean return of the random
  policy, and each remark says where its anchors come from.

tasks:
  - id: code/Encoder-v0
    steps: 5e6
    zero: -1.434
    one: -0.0714
    description: The random policy over 8,192 episodes, and the reference circuit's 3/7 - 1/2.
  - id: code/Repetition-v0
    steps: 5e6
    zero: 0.5
    one: 0.9577
    description: Random flips leave a fair coin. One is the exact return of the reference's local rule.
  - id: code/SurfaceMemory-v0
    with: {d: 3}
    steps: 5e6
    zero: 0.5
    one: 0.9803
    description: A random guess, and matching, which errs in 0.0197 of 100,000 episodes.
  - id: code/SurfaceMemory-v0
    steps: 1e7
    zero: 0.5
    one: 0.9877
    description: A random guess, and matching, which errs in 0.0123 of 100,000 episodes.
