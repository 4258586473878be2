"""Systems, and random operators and states on them."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import expm

from tests.generator.valid_specs.terms import apply, complex_literal, fixed, literal, times, total
from tests.oracle import X, Y, Z, density, kron, lowering

MOST_STATES = 12
LEVEL_NAMES = "gerf"


class Site(NamedTuple):
    system: str
    member: int | None  # of an array
    size: int
    kind: str  # levels, named or spin

    @property
    def text(self):
        return self.system if self.member is None else f"{self.system}[{self.member}]"

    def level(self, rng, k):
        return repr(LEVEL_NAMES[k]) if self.kind == "named" and rng.random() < 0.7 else str(k)

    def members(self):
        """The Hermitian operators by name, and the others."""
        if self.kind == "spin":
            j = (self.size - 1) / 2
            m = np.arange(self.size) - j
            up = np.diag(np.sqrt(j * (j + 1) - m * (m + 1))[:-1], -1)
            hermitian = {"jx": (up + up.T) / 2, "jy": (up - up.T) / 2j, "jz": np.diag(m)}
            return hermitian, {"jp": up, "jm": up.T}
        a = lowering(self.size)
        paulis = {"x": X, "y": Y, "z": Z} if self.size == 2 else {}
        return {"n": np.diag(np.arange(self.size)), **paulis}, {"a": a, "adag": a.T}


def dag(matrix):
    return matrix.conj().T


def systems(rng):
    """The `systems` and size parameters of a model, and its space."""
    declared, parameters, sites = {}, {}, []
    for name in rng.sample(["q", "cav", "S", "σ"], rng.choice([1, 2, 2, 3])):
        room = MOST_STATES // math.prod(site.size for site in sites)
        if room < 2:
            break
        size = rng.choice([n for n in (2, 2, 2, 3, 3, 4) if n <= room])
        kind = rng.choice(["levels", "levels", "named", "spin"])
        if kind == "named":
            entry = {"levels": list(LEVEL_NAMES[:size])}
        else:
            parameters[f"size_{name}"] = {"default": size, "type": "int", "min": 2}
            given = rng.choice([size, f"size_{name}"])
            entry = {"spin": f"({given} - 1) / 2"} if kind == "spin" else {"levels": given}
        members = [None]
        if rng.random() < 0.4:
            count = rng.choice([n for n in (1, 2, 2, 3) if size**n <= room])
            parameters[f"count_{name}"] = {"default": count, "type": "int", "min": 1}
            entry["count"], members = rng.choice([count, f"count_{name}"]), range(count)
        declared[name] = entry
        sites += [Site(name, member, size, kind) for member in members]
    return declared, parameters, Space(rng, sites)


class Space:
    """Sites in tensor order, and the terms that live on them."""

    def __init__(self, rng, sites):
        self.rng, self.sites = rng, sites
        self.size = math.prod(site.size for site in sites)
        self.systems = {}
        for site in sites:
            self.systems.setdefault(site.system, []).append(site)

    def of(self, names):
        return Space(self.rng, [site for name in names for site in self.systems[name]])

    def placed(self, site, matrix):
        return kron(*(matrix if s == site else np.eye(s.size) for s in self.sites))

    def reduced(self, rho, part):
        sizes, n = [site.size for site in self.sites], len(self.sites)
        kept = [self.sites.index(site) for site in part.sites]
        columns = [n + i if i in kept else i for i in range(n)]
        out = np.einsum(rho.reshape(sizes * 2), [*range(n), *columns], kept + [n + i for i in kept])
        return out.reshape(part.size, part.size)

    def local(self, hermitian, site=None):
        rng, site = self.rng, site or self.rng.choice(self.sites)
        i, j = rng.sample(range(site.size), 2)
        one, (real, other) = np.eye(site.size), site.members()
        real[f"proj({site.level(rng, i)})"] = np.outer(one[i], one[i])
        other[f"op({site.level(rng, i)}, {site.level(rng, j)})"] = np.outer(one[i], one[j])
        name, matrix = rng.choice(list((real if hermitian else other).items()))
        last = site.member == len(self.systems[site.system]) - 1 and rng.random() < 0.3
        owner = f"{site.system}[-1]" if last else site.text
        return fixed(f"{owner}.{name}", self.placed(site, matrix))

    def collective(self, hermitian):
        """A weighted sum over an array, or a local operator if there is none."""
        site = self.rng.choice([s for s in self.sites if s.member is not None] or self.sites)
        if site.member is None:
            return self.local(hermitian)
        name, matrix = self.rng.choice(list(site.members()[not hermitian].items()))
        array = self.systems[site.system]
        return fixed(
            f"sum({site.system}[i].{name} / (i + 1) for i in range({len(array)}))",
            sum(self.placed(s, matrix) / (s.member + 1) for s in array),
        )

    def operator(self):
        one, local = np.eye(self.size), self.local
        return self.rng.choice(
            [
                lambda: local(False),
                lambda: local(False),
                lambda: self.collective(False),
                lambda: apply("{} * {}", np.matmul, local(False), local(self.rng.random() < 0.5)),
                lambda: apply("dag({}) * {}", lambda a, b: dag(a) @ b, local(False), local(False)),
                lambda: total([times(complex_literal(self.rng), local(False)), local(True)]),
                lambda: apply("0.5j - {} / 2", lambda a: 0.5j * one - a / 2, local(False)),
            ]
        )()

    def hermitian(self):
        one, local = np.eye(self.size), self.local
        return self.rng.choice(
            [
                lambda: local(True),
                lambda: self.collective(True),
                lambda: apply("plus_hc({})", lambda a: a + dag(a), self.operator()),
                lambda: apply("plus_hc({})", lambda a: a + dag(a), self.operator()),
                lambda: apply(
                    "1j * ({0} - dag({0}))", lambda a: 1j * (a - dag(a)), self.operator()
                ),
                lambda: apply("({} - 1)^2 / 2", lambda a: (a - one) @ (a - one) / 2, local(True)),
                lambda: apply("expm(-{} / 2)", lambda a: expm(-a / 2), local(True)),
            ]
        )()

    def generic(self):
        """A Hermitian operator that touches every site and mixes its levels."""
        ladders = [times(complex_literal(self.rng), self.local(False, s)) for s in self.sites]
        mixing = apply("plus_hc({})", lambda a: a + dag(a), total(ladders))
        return total([mixing, times(literal(self.rng), self.hermitian())])

    def basis(self, index):
        levels = np.unravel_index(index, [site.size for site in self.sites])
        level_of, arguments = dict(zip(self.sites, levels, strict=True)), []
        for sites in self.systems.values():
            texts = [site.level(self.rng, level_of[site]) for site in sites]
            shared = len({level_of[site] for site in sites}) == 1 and self.rng.random() < 0.7
            single = shared or sites[0].member is None
            arguments.append(texts[0] if single else f"[{', '.join(texts)}]")
        return fixed(f"ket({', '.join(arguments)})", np.eye(self.size)[index])

    def superposition(self):
        indices = self.rng.sample(range(self.size), min(self.size, self.rng.choice([2, 3])))
        parts = [times(complex_literal(self.rng), self.basis(index)) for index in indices]
        return apply("unit({})", lambda x: x / np.linalg.norm(x), total(parts))

    def eigenstate(self):
        operator = self.generic()
        energies, kets = np.linalg.eigh(operator.value)
        k = self.rng.randrange(self.size)
        if np.sort(abs(energies - energies[k]))[1] < 0.01:
            return self.superposition()
        sizes = abs(kets[:, k])
        leading = kets[np.argmax(sizes >= sizes.max() * (1 - 1e-6)), k]
        return fixed(f"eigenstate({operator.text}, {k})", kets[:, k] * abs(leading) / leading)

    def product(self, mixed, number):
        """`tensor` of one state for each system; an array has no such state of its own."""
        if any(site.member is not None for site in self.sites):
            return self.mixture() if mixed else self.superposition()
        warm = self.rng.choice(self.sites) if mixed else None
        factors = [self._factor(site, site == warm, number) for site in self.sites]
        form = "tensor(" + ", ".join(["{}"] * len(factors)) + ")"
        return apply(form, lambda *x: kron(*(map(density, x) if mixed else x)), *factors)

    def _factor(self, site, mixed, number):
        n, k = np.arange(site.size), self.rng.randrange(site.size)
        level = fixed(f"{site.text}.ket({site.level(self.rng, k)})", np.eye(site.size)[k])
        if site.kind == "spin" or self.rng.random() < 0.25:
            return apply("dm({})", density, level) if mixed else level
        if mixed:
            weights = (number.value / (1 + number.value)) ** n
            return fixed(f"{site.text}.thermal({number.text})", np.diag(weights / weights.sum()))
        alpha = times(number, complex_literal(self.rng))
        ket = alpha.value**n / np.sqrt([math.factorial(k) for k in n])
        return fixed(f"{site.text}.coherent({alpha.text})", ket / np.linalg.norm(ket))

    def mixture(self):
        parts = self.superposition(), self.basis(self.rng.randrange(self.size))
        form = "0.3 * dm({}) + 0.7 * dm({})"
        return apply(form, lambda a, b: 0.3 * density(a) + 0.7 * density(b), *parts)

    def state(self, mixed, number):
        """A ket (one axis) or a density matrix (two); `number` is a positive constant."""

        def gibbs(h, beta):
            return expm(-beta * h) / np.trace(expm(-beta * h))

        kets = [
            lambda: self.basis(self.rng.randrange(self.size)),
            self.superposition,
            self.eigenstate,
            lambda: self.product(False, number),
        ]
        matrices = [
            self.mixture,
            lambda: apply("dm({})", density, self.rng.choice(kets)()),
            lambda: apply(
                "gibbs({}, {} / 2)", lambda h, b: gibbs(h, b / 2), self.generic(), number
            ),
            lambda: self.product(True, number),
        ]
        return self.rng.choice(matrices if mixed else kets)()
