"""A step's stages on density matrices of the whole space, with SciPy and none of the solver."""
