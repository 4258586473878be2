"""From a file's bytes to a validated tree, and from an expression's text to its own tree."""
