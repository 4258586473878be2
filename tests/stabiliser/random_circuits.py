"""Random Clifford tasks, each as a spec and as a program that Stim plays."""

import copy
import functools
import math
import random

import numpy as np
import stim

from tests.stabiliser.spellings import GATES, placed, written

HORIZON, VALUES = 4, 3
KINDS = ["gate"] * 5 + ["measure"] * 5 + ["pauli", "pauli", "turn", "set"]
HIDDEN_KINDS = ["channel", "channel", "reset", "reset"]
EIGENSTATES = [
    ("Z", "A.ket(0)"),
    ("-Z", "A.ket(1)"),
    ("X", "eigenstate(A.x, 1)"),
    ("-X", "unit(A.ket(0) - A.ket(1))"),
    ("Y", "(A.ket(0) + 1j * A.ket(1)) / sqrt(2)"),
    ("-Y", "eigenstate(A.y, 0)"),
]


@functools.cache
def _compiled(expression):
    return compile(expression, "spec", "eval")


class Run:
    """An episode in Stim. `known` has all that a spec's expressions can read."""

    def __init__(self, start, seed=0):
        self.stim, self.chance = stim.TableauSimulator(seed=seed), random.Random(seed)
        self.stim.set_inverse_tableau(start)
        self.known, self.given, self.log_probability = {"tally": 0}, None, 0.0

    def value(self, expression):
        return eval(_compiled(expression), self.known)

    def is_low(self, pauli, given):
        if given is None:
            return self.stim.measure_observable(pauli)
        mean = self.stim.peek_observable_expectation(pauli)
        chance = (1 - mean if given else 1 + mean) / 2
        self.log_probability += math.log(chance) if chance else -math.inf
        if not mean:
            self.stim.postselect_observable(pauli, desired_value=given)
        return given


class RandomCircuit:
    """If it `is_shared`, controls and outcomes choose only Pauli gates."""

    def __init__(self, chance, qubits, is_shared, hides_draws):
        self.chance, self.qubits, self.is_shared = chance, qubits, is_shared
        self.hides_draws, self.stages, self.acts, self.outcomes = hides_draws, [], [], []
        # Most stages meet on a few qubits, so that each has an effect on the others.
        self.busy = chance.sample(range(qubits), min(qubits, 6))
        self.actions = np.array([[chance.randrange(VALUES) for _ in "uv"] for _ in range(HORIZON)])
        scrambled = stim.TableauSimulator()
        scrambled.set_num_qubits(qubits)
        for _ in range(2 * qubits):
            self._clifford(range(qubits))[1](scrambled)
        self.start, start = scrambled.current_inverse_tableau(), scrambled.canonical_stabilizers()
        self.so_far = Run(self.start)  # the first step, which tells what has a certain outcome
        self.so_far.known |= self._inputs(0, self.actions)
        kinds = KINDS + HIDDEN_KINDS * hides_draws
        for kind in chance.sample(kinds, len(kinds)):
            self._add(*getattr(self, f"_{kind}")())
        if not is_shared:
            self._add(*self._gate("u"))
        self.observables, self.target = {}, []
        self.play(last := Run(self.start), self.actions)
        self.target = last.stim.canonical_stabilizers()
        self.observables = {f"o{k}": self._certain(last) for k in range(12)}
        self.spec = {
            "model": {
                "systems": {"q": {"levels": 2, "count": qubits}},
                "controls": ["u", "v"],
                "initial_state": f"stabilized([{', '.join(map(written, start))}])",
                "observables": {name: written(each) for name, each in self.observables.items()},
            },
            "variables": {"tally": {"start": 0}},
            "target": {"state": f"stabilized([{', '.join(map(written, self.target))}])"},
            "step": copy.deepcopy(self.stages),
            "horizon": HORIZON,
            "actions": {name: {"values": list(range(VALUES))} for name in "uv"},
            "reward": {"step": self.reward},
            "observation": {"mode": "record"},
            "trajectories": hides_draws,
        }

    @property
    def reward(self):
        return " + ".join(["tally", *self.outcomes[-2:], *list(self.observables)[:3]])

    def play(self, run, actions, record=None):
        """The outcomes, with a row for each step; the rewards; and the last observables."""
        outcomes, rewards = [], []
        for step in range(HORIZON):
            run.known |= self._inputs(step, actions)
            run.given = record and {name: record[name][step] for name in record}
            for act in self.acts:
                act(run)
            # Only the first three are paid, and Stim takes long to read one.
            read = list(self.observables.items())[: 3 if step < HORIZON - 1 else None]
            means = {name: run.stim.peek_observable_expectation(each) for name, each in read}
            run.known |= means
            outcomes.append([run.known[name] for name in self.outcomes])
            rewards.append(run.value(self.reward))
        return np.array(outcomes, float), np.array(rewards, float), means

    def fidelity(self, run):
        """It spoils `run`."""
        run.log_probability = 0.0
        for each in self.target:
            run.is_low(each, False)
        return math.exp(run.log_probability)

    def _inputs(self, step, actions):
        return {"step_index": step, "u": int(actions[step, 0]), "v": int(actions[step, 1])}

    def _add(self, stage, act, when):
        def if_due(run):
            if when is None or run.value(when):
                act(run)
            elif "as" in stage:
                run.known[stage["as"]] = 0

        self.stages.append(stage if when is None else stage | {"when": when})
        self.acts.append(if_due)
        self.outcomes += [stage["as"]] if "as" in stage else []
        if_due(self.so_far)

    def _when(self, is_free):
        listed = ["step_index % 2 == 0", "step_index > 0"]
        if is_free:
            listed += ["u != 1", "v > 0 or step_index == 1", "tally > 0"]
            listed += [f"{name} <= 0" for name in self.outcomes[-3:]]
        return self.chance.choice(listed) if self.chance.random() < 0.4 else None

    def _choice(self, make, is_free, index=None):
        """The text of a choice among what `make` gives, and a function that takes that choice."""
        texts, meanings = zip(*(make() for _ in range(VALUES)), strict=True)
        if index is None and self.chance.random() < 0.5:
            return texts[0], lambda run: meanings[0]
        listed = ["step_index % 3"]
        listed += ["u", "v - 1", *(f"abs({name}) % 3" for name in self.outcomes[-1:])] * is_free
        listed += [f"({name} > 0) * 2" for name in self.outcomes[-2:]] * is_free
        index = index or self.chance.choice(listed)
        return f"[{', '.join(texts)}][{index}]", lambda run: meanings[int(run.value(index))]

    def _clifford(self, among):
        circuit, text = self.chance.choice(GATES)
        tableau = stim.Circuit(circuit).to_tableau()
        qubits = self.chance.sample(among, len(tableau))
        return placed(text, qubits), lambda simulator: simulator.do_tableau(tableau, qubits)

    def _product(self):
        is_wide = self.chance.random() < 0.25
        among = range(self.qubits) if is_wide else self.busy
        pauli = stim.PauliString(self.qubits)
        for qubit in self.chance.sample(among, self.chance.randint(1, len(among))):
            pauli[qubit] = self.chance.choice("XYZ")
        return pauli * self.chance.choice([1, -1])

    def _certain(self, run):
        every = run.stim.canonical_stabilizers()
        near = [each for each in every if any(each[qubit] for qubit in self.busy)]
        first, *others = self.chance.sample(near, self.chance.randint(1, 3))
        return math.prod(others, start=first) * self.chance.choice([1, -1])

    def _gate(self, index=None):
        text, taken = self._choice(lambda: self._clifford(self.busy), not self.is_shared, index)
        return {"gate": text}, lambda run: taken(run)(run.stim), self._when(not self.is_shared)

    def _pauli(self):
        text, taken = self._choice(lambda: (written(pauli := self._product()), pauli), True)
        return {"gate": text}, lambda run: run.stim.do(taken(run)), self._when(True)

    def _turn(self):
        pauli = self._product()
        turn = stim.Circuit()
        turn.append("SPP", stim.target_combined_paulis(pauli))
        text = f"expm(-0.25j * pi * ({written(pauli)}))"
        return {"gate": text}, lambda run: run.stim.do(turn), self._when(not self.is_shared)

    def _set(self):
        text = " + ".join(["u * v - tally", *self.outcomes[-1:]])
        return {"set": {"tally": text}}, lambda r: r.known.update(tally=r.value(text)), None

    def _measure(self):
        name = f"m{len(self.outcomes)}"
        middle, slope = self.chance.choice([(0, 1), (0, 1), (0.5, -0.5), (1, 2)])

        def observable():
            pauli = self._certain(self.so_far) if self.chance.random() < 0.6 else self._product()
            return f"{middle} + {slope} * ({written(pauli)})", pauli

        text, taken = self._choice(observable, not self.is_shared)
        stage, errors = {"measure": text, "as": name}, ("0", "0")  # from the lowest outcome
        if self.hides_draws and self.chance.random() < 0.7:
            errors = self.chance.choice([("0.2", "0.2"), ("0.4", "0.1"), ("0.2 * u", "0.3")])
            matrix = [[f"1 - {errors[0]}", errors[0]], [errors[1], f"1 - {errors[1]}"]]
            stage["readout_error"] = errors[0] if errors[0] == errors[1] else matrix

        def act(run):
            is_low = run.is_low(taken(run), run.given and bool(run.given[name] == middle - slope))
            is_low ^= run.chance.random() < run.value(errors[is_low == (slope < 0)])
            run.known[name] = middle - slope if is_low else middle + slope

        return stage, act, self._when(not self.is_shared)

    def _channel(self):
        paulis = [self._product() for _ in range(3)]
        chances = ["0.15", "0.08 * v", "0.04 * step_index"]
        kraus = [f"sqrt({c}) * ({written(p)})" for c, p in zip(chances, paulis, strict=True)]
        kraus.insert(self.chance.randrange(4), f"sqrt(1 - {' - '.join(chances)})")

        def act(run):
            place = np.searchsorted(np.cumsum([*map(run.value, chances)]), run.chance.random())
            for pauli in paulis[place : place + 1]:
                run.stim.do(pauli)

        return {"channel": kraus}, act, self._when(True)

    def _reset(self):
        qubit = self.chance.choice(self.busy)

        def state():
            axis, text = self.chance.choice(EIGENSTATES)
            return placed(text, [qubit]), stim.Tableau.from_stabilizers([stim.PauliString(axis)])

        text, taken = self._choice(state, not self.is_shared)

        def act(run):
            run.stim.reset(qubit)
            run.stim.do_tableau(taken(run), [qubit])

        return {"reset": f"q[{qubit}]", "to": text}, act, self._when(not self.is_shared)
