"""Whether a result owes something to where an oscillator's ladder was cut off."""

from qenvs.cutoffs.ladders import CutoffWarning, cutoff_warning, top_populations
from qenvs.cutoffs.ladders import inexact_cutoffs as inexact_cutoffs
from qenvs.cutoffs.replay import Replay, raised

__all__ = ["CutoffWarning", "Replay", "cutoff_warning", "raised", "top_populations"]
