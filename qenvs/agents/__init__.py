"""Training an agent with memory, and storing it. `train` needs the extra `optax`.

>>> import qenvs
>>> trained = qenvs.agents.train("qubit/StateTransfer-v0", "gradient", steps=20_000)
>>> trained.score.value > trained.curve[0].mean_return
True
"""

from qenvs.agents.files import load
from qenvs.agents.policy import TrainedPolicy
from qenvs.agents.training import ALGORITHMS, Checkpoint, Diverged, Interrupted, Training, train

__all__ = [
    "ALGORITHMS", "Checkpoint", "Diverged", "Interrupted", "TrainedPolicy", "Training", "load",
    "train",
]  # fmt: skip
