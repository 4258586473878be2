"""From a validated YAML tree to statements and one call. Only this knows what each key means."""
