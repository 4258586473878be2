"""The stages of a step: actuator → noise → dynamics → objective → observer."""
