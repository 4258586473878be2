"""From a validated tree to a lowered program, checked by running it."""
