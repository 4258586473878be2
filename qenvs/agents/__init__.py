"""Training an agent with memory, and storing it. `train` needs the extra `optax`.

`ALGORITHMS` holds the names that `train` takes.
"""

from qenvs.agents.files import load
from qenvs.agents.policy import TrainedPolicy
from qenvs.agents.training import ALGORITHMS, Checkpoint, Diverged, Training, train
from qenvs.support.long_work import Interrupted

__all__ = [
    "ALGORITHMS", "Checkpoint", "Diverged", "Interrupted", "TrainedPolicy", "Training", "load",
    "train",
]  # fmt: skip
