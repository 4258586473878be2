"""Released tasks: their locks, the review of a change, and the step to a new version."""
