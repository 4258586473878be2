"""The engines of stabiliser circuits: a tableau for each episode, or a frame on a shared one."""
