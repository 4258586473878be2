"""From a validated YAML tree to the intermediate form."""
