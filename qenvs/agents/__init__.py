"""Training an agent with memory, and storing it. `train` needs the extra `optax`.

`ALGORITHMS` holds the names that `train` takes.
"""

from qenvs.agents.choice import ALGORITHMS
from qenvs.agents.files import load
from qenvs.agents.policy import TrainedPolicy
from qenvs.agents.trainer import Checkpoint, Diverged, Training
from qenvs.agents.training import train
from qenvs.support.long_work import Interrupted

__all__ = [
    "ALGORITHMS", "Checkpoint", "Diverged", "Interrupted", "TrainedPolicy", "Training", "load",
    "train",
]  # fmt: skip
