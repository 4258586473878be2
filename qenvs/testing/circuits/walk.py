"""One step of many episodes on tableaux, read from the operators of its stages as written."""

import math
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from qenvs.definition import operations
from qenvs.definition.stages import (
    ChannelStage,
    EvolveStage,
    GateStage,
    MeasureStage,
    ResetStage,
    SetStage,
    StepStage,
)
from qenvs.expressions.deferred import TIME, Deferred, Symbol, symbol
from qenvs.expressions.evaluation import evaluate
from qenvs.operators.arrays import entry_of
from qenvs.operators.qubits import kets
from qenvs.operators.qubits.cliffords import as_form
from qenvs.operators.qubits.forms import PauliChoice, PauliForm, PauliProduct
from qenvs.operators.scalars import Operand
from qenvs.operators.systems import Space
from qenvs.operators.tensor import Tensor
from qenvs.testing import reference
from qenvs.testing.circuits.tableau import (
    EVERY,
    Episodes,
    NotClifford,
    Sum,
    Tableau,
    Word,
    clifford,
)
from qenvs.testing.dense.walk import DenseStep, Known

ROW_WORK = 1_000  # of looking at a row of a tableau in Python
_STAGE_WORK, _EPISODE_WORK = 3e5, 40
_ROUNDING = 1e-11  # of the largest coefficient
_forms = weakref.WeakKeyDictionary[
    Tensor, PauliForm
]()  # a long list of gates is slow to take apart


class CircuitStep:
    """Takes `step` from `start` in so many `episodes`. An array has an entry for each of them.

    Without `noise` each channel and each readout does what is likeliest. `given` has readings to
    follow. `lies` has the place of one outcome that reads what it cannot, if it is certain.
    """

    def __init__(
        self,
        step: DenseStep,
        start: Tableau,
        episodes: int,
        random: np.random.Generator,
        noise: bool = True,
        given: Mapping[str, Any] | None = None,
        lies: np.ndarray | None = None,
    ) -> None:
        self.task, self.space, self.meter = step.task, step.space, step.meter
        self.count, self.random, self.noise, self.given = episodes, random, noise, given
        self.lies = np.full(episodes, -1) if lies is None else lies
        self.known: Known = dict(step.known)
        self.branches = [start.only((1 << episodes) - 1)]
        self.outcomes: dict[str, np.ndarray] = {}
        self.log_probability = np.zeros(episodes)  # it has a meaning if no draw is hidden
        for place, stage in enumerate(step.stages):
            self.meter.spend(_STAGE_WORK + _EPISODE_WORK * episodes)
            is_due = self._numbers(stage.when) != 0
            if isinstance(stage, EvolveStage) and step.has_a_steady_clock:
                self.known = step.later(place, self.known)
            elif isinstance(stage, EvolveStage):
                length = np.where(is_due, np.maximum(self._numbers(stage.evolve), 0), 0)
                self.known[TIME] = self.known[TIME] + length
            elif isinstance(stage, MeasureStage):
                self.outcomes[stage.name] = self._measure(stage, is_due)
                self.known[Symbol("outcome", stage.name)] = self.outcomes[stage.name]
            elif is_due.any():
                self._act(stage, is_due)

    def means(self, word: Word) -> np.ndarray:
        definite = negative = 0
        for branch in self._among(EVERY, split=False):
            if (sign := branch.sign(word)) is not None:
                definite, negative = definite | branch.episodes, negative | sign & branch.episodes
        return self._marks(definite).astype(np.int8) - 2 * self._marks(negative).astype(np.int8)

    def _act(self, stage: StepStage, is_due: np.ndarray) -> None:
        match stage:
            case GateStage():
                for among, gate in self._gates(form_of(stage.gate, self.space), is_due):
                    if len(gate) == 1:
                        self._flip(gate[0][0], episodes_of(among))
                        continue
                    for branch in self._among(episodes_of(among)):
                        branch.apply(gate)
            case ChannelStage():
                forms = (form_of(kraus, self.space) for kraus in stage.channel)
                words, weights = zip(
                    *(t for form in forms for t in form.words.items()), strict=True
                )
                chosen = self._drawn([abs(weight) ** 2 for weight in self._evaluated(weights)])
                for k, word in enumerate(words):
                    self._flip(word, episodes_of(is_due & (chosen == k)))
            case ResetStage():
                self._reset(operations.reset_state(stage, self.space), is_due)
            case SetStage():
                for name, value in stage.set.items():
                    self._assign(name, value, is_due)

    def _gates(self, form: PauliForm, among: np.ndarray) -> list[tuple[np.ndarray, Sum]]:
        """In the order in which they act, each with its episodes."""
        if isinstance(form, PauliChoice):
            chosen = self._cases([form.index], among)
            return [g for own, (k,) in chosen for g in self._gates(form.options[int(k.real)], own)]
        if isinstance(form, PauliProduct):
            try:
                return [g for factor in form.factors[::-1] for g in self._gates(factor, among)]
            except NotClifford:  # the factors may still multiply to one, as in T X T†
                pass
        return [(own, clifford(gate)) for own, gate in self._sums(form, among)]

    def _reset(self, state: Tensor, is_due: np.ndarray) -> None:
        """Each qubit is measured along its new state, and turned over if it is not in it."""
        keys = sorted(state.symbols)
        for among, values in self._cases([*map(symbol, keys)], is_due):
            point = dict(zip(keys, np.real(values), strict=True))
            ket = Tensor.of(state.at(point), "ket", state.sites) if keys else state
            for (x, z), sign in stabilisers_of(ket):
                coins = self._coins()
                for branch in self._among(episodes_of(among)):
                    branch.flip((z, 0) if z else (0, x), branch.measure((x, z), coins)[0] ^ sign)

    def _measure(self, stage: MeasureStage, is_due: np.ndarray) -> np.ndarray:
        is_listed, readings = isinstance(stage.measure, list | tuple), np.zeros(self.count)
        operator: Any = stage.measure[1] if is_listed else stage.measure  # type: ignore[index]
        for among, terms in self._sums(form_of(operator, self.space), is_due):
            rest = dict(terms)
            middle = rest.pop((0, 0), 0j)
            if not rest:
                readings[among] = middle.real
                continue
            ((word, weight),) = rest.items()
            if is_listed:  # the projector on the outcome 1 is an observable with these readings
                middle, weight = 0.5, 0.5 * weight / middle
            # Rounded, since a later stage may compare a reading with a whole number.
            digits = -math.floor(math.log10(1e-9 * (abs(middle) + abs(weight))))
            low, high = (round(middle.real + side * abs(weight), digits) for side in (-1, 1))
            wanted = None if self.given is None else self.given[stage.name] < (low + high) / 2
            is_low = self._read(stage, word, -(weight.real < 0), among, wanted)
            readings[among] = np.where(is_low, low, high)[among]
        return readings

    def _read(
        self, stage: MeasureStage, word: Word, sign: Episodes, among: np.ndarray, wanted: Any
    ) -> np.ndarray:
        """Where the lower value is reported."""
        coins, true, tossed = self._coins() if wanted is None else -int(wanted), 0, 0
        for branch in self._among(episodes_of(among)):
            found, is_random = branch.measure(word, coins ^ sign)
            true |= (found ^ sign) & branch.episodes
            tossed |= branch.episodes if is_random else 0
        is_low, is_tossed = self._marks(true), self._marks(tossed)
        reported = is_low ^ (~is_tossed & (self.lies == len(self.outcomes)))
        if wanted is not None:
            reported = np.full(self.count, wanted)
        elif confusion := operations.confusion(stage, 2):
            wrong = np.where(is_low, *map(self._numbers, (confusion[0][1], confusion[1][0])))
            reported ^= self._drawn([1 - wrong, wrong]) == 1
        self.log_probability -= np.where(
            among & (reported != is_low), np.inf, is_tossed * np.log(2)
        )
        return reported

    def _assign(self, name: str, value: object, is_due: np.ndarray) -> None:
        variable, old = self.task.variables[name], self.known[Symbol("variable", name)]
        self.meter.spend(_STAGE_WORK + _EPISODE_WORK * self.count * variable.size)

        def with_entries(part: object, otherwise: float) -> Any:
            (found,) = self._evaluated([node := entry_of(otherwise if part is None else part)])
            is_one = variable.shape and not getattr(node, "length", 0)
            return np.real(np.asarray(found)[..., None] if is_one else found)

        low, high = with_entries(variable.min, -np.inf), with_entries(variable.max, np.inf)
        new = np.clip(with_entries(value, 0.0), low, high)
        is_due = is_due[:, None] if variable.shape else is_due
        self.known |= reference.kept(self.task, {name: np.where(is_due, new, old)})

    def _sums(self, form: PauliForm, among: np.ndarray) -> Iterator[tuple[np.ndarray, Sum]]:
        """Each constant operator that it is in some of these episodes."""
        if isinstance(form, PauliChoice):
            for own, (k,) in self._cases([form.index], among):
                yield from self._sums(form.options[int(k.real)], own)
            return
        for own, weights in self._cases(list(form.words.values()), among):
            floor = _ROUNDING * max(map(abs, weights), default=0)
            yield own, tuple(t for t in zip(form.words, weights, strict=True) if abs(t[1]) > floor)

    def _cases(self, values: Sequence[Any], among: np.ndarray) -> Iterator[tuple[np.ndarray, list]]:
        """The episodes in which the `values` are the same, and what they are there."""
        found, left = self._evaluated(values), among
        while left.any():
            self.meter.spend(_EPISODE_WORK * self.count)
            first, own = left.argmax(), left.copy()
            for each in filter(np.ndim, found):
                own &= each == each[first]
            own[first] = True
            yield own, [complex(each[first] if np.ndim(each) else each) for each in found]
            left = left & ~own

    def _among(self, episodes: Episodes, split: bool = True) -> list[Tableau]:
        """The branches that hold these episodes; with `split`, no others."""
        found = [branch for branch in self.branches if branch.episodes & episodes]
        self.meter.spend(2 * ROW_WORK * len(self.space.sites) * len(found))
        for branch in found if split else ():
            if branch.episodes & ~episodes:
                self.branches.append(branch.only(~episodes))
                branch.episodes &= episodes
        return found

    def _flip(self, word: Word, episodes: Episodes) -> None:
        for branch in self._among(episodes, split=False):
            branch.flip(word, episodes)

    def _drawn(self, chances: Sequence[Any]) -> np.ndarray:
        """For each episode, a place among them."""
        table = np.reshape(np.broadcast_arrays(*chances), (len(chances), -1))
        if not self.noise:
            return table.argmax(axis=0)
        return (self.random.random(self.count) >= table.cumsum(axis=0)[:-1]).sum(axis=0)

    def _coins(self) -> Episodes:
        return int.from_bytes(self.random.bytes(-(-self.count // 8)))

    def _marks(self, episodes: Episodes) -> np.ndarray:
        packed = np.frombuffer(episodes.to_bytes(-(-self.count // 8), "little"), np.uint8)
        return np.unpackbits(packed, count=self.count, bitorder="little").astype(bool)

    def _evaluated(self, values: Sequence[Any]) -> Sequence[Any]:
        return (
            evaluate(values, self.known) if any(isinstance(v, Deferred) for v in values) else values
        )

    def _numbers(self, value: object) -> np.ndarray:
        return np.broadcast_to(np.real(self._evaluated([value])[0]), self.count)


def episodes_of(marks: np.ndarray) -> Episodes:
    return int.from_bytes(np.packbits(marks, bitorder="little").tobytes(), "little")


def form_of(operator: Operand, space: Space) -> PauliForm:
    if isinstance(local := space.local_operator(operator), PauliForm):
        return local
    if local not in _forms:
        _forms[local] = as_form(local, space.sites)
    return _forms[local]


def stabilisers_of(ket: Tensor) -> list[tuple[Word, Episodes]]:
    """Each with the episodes in which it is −1, which are all or none."""
    each = kets.generators(ket)
    return [((x, z), -((phase - (x & z).bit_count()) % 4 == 2)) for x, z, phase in each]
