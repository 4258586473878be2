"""The stages of a step: actuator → noise → evolution → objective → observer."""
