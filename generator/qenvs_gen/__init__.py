"""The compiler: load → validate → resolve → check physics → render → write."""
