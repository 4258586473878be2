"""A random model, and its exact evolution over a step."""

import itertools
import zlib

import jax
import numpy as np
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from tests.generator.valid_specs.quantum import dag, systems
from tests.generator.valid_specs.terms import (
    Term,
    apply,
    envelope,
    fixed,
    literal,
    real,
    times,
    total,
    variable,
)
from tests.oracle import liouvillian


class Model:
    def __init__(self, rng, dt, horizon):
        self.rng, self.dt, self.duration = rng, dt, dt * horizon
        declared, self.parameters, self.space = systems(rng)
        self.defaults, self.keywords = {}, {}  # for the task's `with`, and for `make`
        self.let, self.breaks = {}, []
        self.positive = [self._parameter(name) for name in rng.sample(["ω", "J", "gamma", "T"], 2)]
        self.noise = {}
        if rng.random() < 0.35:  # The first only: a target, which stays nominal, uses the second.
            self.positive[0] = self._randomised(self.positive[0])
        self.constants = [*self.positive, self._switched()]
        self.constants.append(self._named("δ", real(rng, self.constants[-1], self.constants)))
        self.controls = [
            variable(name) for name in rng.sample(["u", "phi", "Ω"], rng.randint(1, 3))
        ]
        self.timed = rng.random() < 0.4
        self.hamiltonian = self._hamiltonian()
        self.jumps, self.observables = [], {}
        dissipators = [self._dissipator() for _ in range(rng.choice([0, 0, 1, 2]))]
        self.start = self.state()
        self.spec = {
            "parameters": self.parameters,
            "systems": declared,
            "let": self.let,
            "controls": [control.text for control in self.controls],
            "hamiltonian": self.hamiltonian.text,
            **({"dissipators": dissipators} if dissipators else {}),
            "initial_state": self.start.text,
            "observables": self._observables(),
        }

    def state(self):
        return self.space.state(self.rng.random() < 0.35, self.rng.choice(self.positive))

    def advance(self, columns, controls, begin, is_open):
        """Kets, or density matrices with their columns stacked, one step later."""

        if is_open and not self.jumps:  # Integrating ρ itself would raise its rank by rounding.
            unitary = self.advance(np.eye(self.space.size, dtype=complex), controls, begin, False)
            return np.kron(unitary.conj(), unitary) @ columns

        def generator(t):
            names = {**controls, "t": t}
            if not is_open:
                return -1j * self.hamiltonian.at(names)
            return liouvillian(self.hamiltonian.at(names), [jump.at(names) for jump in self.jumps])

        if not self.breaks:
            return expm(self.dt * generator(begin)) @ columns
        end, shape = begin + self.dt, columns.shape
        inside = {b for breaks in self.breaks for b in breaks(controls) if begin < b < end}
        for low, high in itertools.pairwise([begin, *sorted(inside), end]):

            def slope(t, y, low=low, high=high):
                return (generator(np.clip(t, low + 1e-14, high - 1e-14)) @ y.reshape(shape)).ravel()

            path = solve_ivp(slope, (low, high), columns.ravel(), "DOP853", rtol=1e-12, atol=1e-13)
            columns = path.y[:, -1].reshape(shape)
        return columns

    def _overridden(self, name, value, draw):
        """The value that a parameter ends with, after `with` and `make` had their chance."""
        for layer in (self.defaults, self.keywords):
            if self.rng.random() < 0.3:
                value = layer[name] = draw()
        return fixed(name, value)

    def _parameter(self, name):
        value = literal(self.rng).value
        long = {"default": value, "above": 0, "spread": 0.1}
        self.parameters[name] = self.rng.choice([value, long])
        return self._overridden(name, value, lambda: literal(self.rng).value)

    def _randomised(self, parameter):
        """Its value in the episode with key 0."""
        name, entry = parameter.text, self.parameters[parameter.text]
        if not isinstance(entry, dict):
            self.parameters[name] = {"default": entry, "spread": 0.1}
        self.noise["parameters"] = {name: {"uniform": 0.15}}
        key = jax.random.fold_in(jax.random.key(0), 0)
        key = jax.random.fold_in(key, zlib.crc32(name.encode()) & 0x7FFFFFFF)
        offset = 0.15 * float(jax.random.uniform(key, minval=-1, maxval=1))
        return fixed(name, parameter.value + offset)

    def _switched(self):
        """A number that a bool, a choice or an optional parameter selects."""
        entry, values, condition, holds = self.rng.choice(
            [
                ({"type": "bool"}, [True, False], "mode", bool),
                (
                    {"choices": ["lab", "rwa"]},
                    ["lab", "rwa"],
                    "mode == 'rwa'",
                    lambda m: m == "rwa",
                ),
                ({}, [None, 0.5], "mode is None", lambda m: m is None),
            ]
        )
        self.parameters["mode"] = {"default": values[0], **entry}
        mode = self._overridden("mode", values[0], lambda: self.rng.choice(values))
        number = self.positive[0]
        return fixed(
            f"{number.text} if {condition} else -0.6", number.value if holds(mode.value) else -0.6
        )

    def _named(self, name, term):
        self.let[name] = term.text
        return Term(name, term.at)

    def _called(self, body, argument):
        """`body`, a term in x, as a `let` function of `argument`."""
        name = f"f{len(self.let)}"
        self.let[f"{name}(x)"] = body.text
        return Term(f"{name}({argument.text})", lambda names: body.at({"x": argument.at(names)}))

    def _envelope(self):
        term, breaks = envelope(self.rng, self.duration, self.dt, self.rng.choice(self.controls))
        self.breaks.append(breaks)
        return term

    def _drive(self, x, others):
        """A Hermitian operator that depends on x."""
        rng, space = self.rng, self.space
        amplitude = real(rng, x, others)

        def phased(phase, size, a):
            return size * np.exp(1j * phase) * a + dag(size * np.exp(1j * phase) * a)

        def turned(x, g, h):
            return expm(1j * x * g) @ h @ expm(-1j * x * g)

        def squared(x, a, b):
            return (x * a + b) @ (x * a + b) / 4

        draw = rng.random()
        if draw < 0.5:
            return times(amplitude, rng.choice([space.hermitian, space.generic])())
        if draw < 0.75:
            form = "plus_hc(exp(1j * {}) * {} * {})"
            return apply(form, phased, amplitude, rng.choice(others), space.operator())
        pair = space.local(True), space.hermitian()
        if draw < 0.85:
            return apply("({} * {} + {})^2 / 4", squared, x, *pair)
        if draw < 0.95:
            form = "{1} if {0} > 0.11731 else {0} * {2}"
            return apply(form, lambda x, a, b: a if x > 0.11731 else x * b, x, *pair)
        return apply("expm(1j * {0} * {1}) * {2} * expm(-1j * {0} * {1})", turned, x, *pair)

    def _hamiltonian(self):
        rng, space = self.rng, self.space
        drift = times(rng.choice(self.constants), rng.choice([space.hermitian, space.generic])())
        terms = [self._named("H", drift)]
        for control in self.controls:
            if rng.random() < 0.3:
                terms.append(self._called(self._drive(variable("x"), self.constants), control))
            else:
                terms.append(self._drive(control, self.constants + self.controls))
        if self.timed:
            terms[-1] = times(self._envelope(), terms[-1])
            if rng.random() < 0.5:
                body = times(variable("x"), space.hermitian())
                terms.append(self._called(body, self._envelope()))
        if rng.random() < 0.2:  # A number shows only in a ket's phase.
            shift = rng.choice(self.constants + self.controls)
            terms.append(apply("{}", lambda c: c * np.eye(space.size), shift))
        return total(terms)

    def _dissipator(self):
        rng, space = self.rng, self.space
        rate = apply("{} / 4", lambda r: r / 4, rng.choice(self.positive))
        draw = rng.random()
        if draw < 0.1:
            return {"operator": space.operator().text, "rate": f"0 * {rate.text}"}
        if draw < 0.35:
            x = self._envelope() if self.timed else rng.choice(self.controls)
            rate = apply("{} * (0.1 + {}^2)", lambda r, x: r * (0.1 + x**2), rate, x)
        site = rng.choice(space.sites)
        if draw < 0.6:
            operator = space.operator()
            if rng.random() < 0.25:
                operator = total([operator, times(rng.choice(self.controls), space.local(False))])
            entry, operators = {"operator": operator.text, "rate": rate.text}, [operator]
        else:
            if site.member is None:
                text, one = f"{site.text}.op(i, i + 1)", np.eye(site.size)
                matrices = [space.placed(site, np.outer(*pair)) for pair in itertools.pairwise(one)]
            else:
                name, matrix = rng.choice(list(site.members()[1].items()))
                text = f"{site.system}[i].{name}"
                matrices = [space.placed(member, matrix) for member in space.systems[site.system]]
            loop = f"i in range({len(matrices)})"
            entry = {"for": loop, "operator": text, "rate": f"(i + 1) * {rate.text}"}
            operators = [fixed(text, np.sqrt(i + 1) * m) for i, m in enumerate(matrices)]
        self.jumps += [apply("", lambda r, a: np.sqrt(r) * a, rate, a) for a in operators]
        return entry

    def _observables(self):
        rng, space = self.rng, self.space
        # Two of the names clash with a target's quantities, and one hides a parameter.
        names = ["A", rng.choice(["B", "fidelity", "energy", self.positive[0].text])]
        terms = {name: times(rng.choice(self.constants), space.hermitian()) for name in names}
        self.observables = {name: term.value for name, term in terms.items()}
        entries = {name: term.text for name, term in terms.items()}
        if rng.random() < 0.5:
            site = rng.choice(space.sites)
            entries["p{k}"] = {
                "for": f"k in range({site.size})",
                "operator": f"{site.text}.proj(k)",
            }
            for k, ket in enumerate(np.eye(site.size)):
                self.observables[f"p{k}"] = space.placed(site, np.diag(ket))
        return entries
