"""From a lowered program to code and pages on disk."""
