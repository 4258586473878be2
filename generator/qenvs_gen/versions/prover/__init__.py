"""Proving that two lowered specs behave alike, by bringing both to one normal form."""

from qenvs_gen.versions.prover.proof import unproved as unproved
