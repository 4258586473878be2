"""The subcommands. Each imports what is slow only when it runs, so `--help` answers at once."""
