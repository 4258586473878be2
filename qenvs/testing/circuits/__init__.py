"""A reference for stabiliser circuits, which shares no code with their engines."""
