"""From a quantum state to what an experiment reports: outcomes, counts and estimates."""
