"""The `qenvs-gen` command. Exit status 0: fine. 1: findings. 2: wrong usage."""

from qenvs_gen.cli.commands import main

__all__ = ["main"]
