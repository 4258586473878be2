"""Steps under continuous measurement, which follow one quantum trajectory each."""
