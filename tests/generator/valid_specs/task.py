"""A random task with a pulse, and the episode that the language defines for them."""

import numpy as np
import yaml

from tests.generator.valid_specs.model import Model
from tests.generator.valid_specs.quantum import dag
from tests.generator.valid_specs.targets import TARGETS
from tests.generator.valid_specs.terms import apply, fixed, literal, real, total, variable
from tests.oracle import density


class Case:
    def __init__(self, rng, kind):
        self.rng, self.kind = rng, kind
        self.horizon = rng.randint(1, 4)
        dt = rng.choice([fixed("pi / 10", np.pi / 10), fixed(0.25, 0.25), literal(rng, 0.1, 0.6)])
        self.dt, self.bound = dt.value, rng.choice([0.8, 1, 2])
        self.model = model = Model(rng, self.dt, self.horizon)
        self.spec = {"description": "Drawn at random.", "model": model.spec}
        self.spec |= {"horizon": self.horizon, "dt": dt.text, "action_bound": self.bound}
        self.start = model.start
        if rng.random() < 0.25:
            self.start = model.state()
            self.spec["initial_state"] = self.start.text
        self.is_open = bool(model.jumps) or self.start.value.ndim == 2
        self.actions = {control.text: self._limits() for control in model.controls}
        self.spec["target"], self.read, names = TARGETS[kind](rng, model.space, model.positive[1])
        self._scoring(names)
        optional = {"with": model.defaults, "actions": {k: v for k, v in self.actions.items() if v}}
        optional["noise"] = model.noise
        self.spec |= {key: value for key, value in optional.items() if value}
        self.pulse = np.array(
            [
                [rng.uniform(-1.4, 1.4) * self.bound for _ in self.actions]
                for _ in range(self.horizon)
            ]
        )

    def __repr__(self):
        text = yaml.safe_dump(self.spec, sort_keys=False, allow_unicode=True, width=200)
        return f"{text}# make: {self.model.keywords}\n# pulse: {self.pulse.tolist()}"

    def _limits(self):
        rng = self.rng
        low = rng.choice([-1.5, -0.5, 0, 0.25])
        values = rng.sample([-1.2, -0.4, 0, 0.5, 1], rng.randint(2, 4))
        entry = rng.choice([{}, {}, {"min": low, "max": low + 1.25}, {"values": values}])
        return entry | ({"lowpass": literal(rng).value} if rng.random() < 0.3 else {})

    def _scoring(self, names):
        rng, model = self.rng, self.model
        self.observables = {
            f"state_{name}" if self.kind == "gate" and name in names else name: matrix
            for name, matrix in model.observables.items()
        }
        if rng.random() < 0.3:
            own = model.space.hermitian()
            self.spec["observables"], self.observables["own"] = {"own": own.text}, own.value
        self.spec["parameters"] = {"weight": {"default": f"2 * {model.positive[1].text}"}}
        self.spec["let"] = {"cost": "weight * dt / duration + action_bound / horizon"}
        cost = fixed("cost", (2 * model.positive[1].value + self.bound) / self.horizon)
        measured = [variable(name) for name in (*names, *names, *self.observables)]

        def formula(*extra):
            return real(rng, rng.choice(measured), [cost, model.positive[1], *measured, *extra])

        self.quantities = {}
        for name in ["score", "ξ"][: rng.randint(0, 2)]:
            self.quantities[name] = formula()
            self.spec.setdefault("quantities", {})[name] = self.quantities[name].text
            measured.append(variable(name))
        if rng.random() < 0.25:
            self.reward = {"gain": rng.choice(measured)}
            self.spec["reward"] = self.reward["gain"].text
        else:
            previous = [variable(f"previous.{name}") for name in self.actions]
            varying = [variable("t"), *model.controls, *previous]
            self.reward = {
                part: formula()
                if part == "gain"
                else total([formula(*varying), real(rng, rng.choice(varying), varying)])
                for part in rng.sample(["gain", "step", "final"], rng.randint(1, 3))
            }
            self.spec["reward"] = {part: term.text for part, term in self.reward.items()}
        self.stop = fixed("", False)
        if rng.random() < 0.4:
            sides = rng.choice(measured), literal(rng, 0, 0.6), variable("t")
            self.stop = apply(
                "{} > {} or {} > 2.5 * dt", lambda x, c, t: x > c or t > 2.5 * self.dt, *sides
            )
            self.spec["stop_when"] = self.stop.text

    def _applied(self, name, action, before):
        entry = self.actions[name]
        if "values" in entry:
            u = min(entry["values"], key=lambda value: abs(value - action))
        else:
            u = np.clip(action, entry.get("min", -self.bound), entry.get("max", self.bound))
        memory = np.exp(-self.dt / entry["lowpass"]) if "lowpass" in entry else 0
        return float(memory * before + (1 - memory) * u)

    def _measure(self, columns, t):
        """`info`, and the array that the observation flattens."""
        size, start = self.model.space.size, density(self.start.value)

        def channel(matrix):
            if self.is_open:
                return (columns @ matrix.ravel("F")).reshape(size, size, order="F")
            return columns @ matrix @ dag(columns)

        if self.kind == "gate":
            shown, rho = columns, channel(start)
        else:
            shown = columns.reshape(size, -1, order="F")
            rho = density(shown)
        info = {name: np.trace(matrix @ rho).real for name, matrix in self.observables.items()}
        info |= self.read(rho, channel, t)
        for name, term in self.quantities.items():
            info[name] = term.at(info)
        return info, shown

    def episode(self):
        """The rewards, the `done` flags, the last `info` and the last observation."""
        start = density(self.start.value) if self.is_open else self.start.value
        columns = np.eye(start.size) if self.kind == "gate" else start.reshape(-1, 1, order="F")
        columns = columns.astype(complex)
        gain, each, final = (
            self.reward.get(k, fixed("0", 0)).at for k in ("gain", "step", "final")
        )
        info, _ = self._measure(columns, 0)
        controls, rewards = dict.fromkeys(self.actions, 0.0), []
        for step, action in enumerate(self.pulse, 1):
            before, previous = gain(info), {f"previous.{k}": u for k, u in controls.items()}
            pairs = zip(controls.items(), action, strict=True)
            controls = {name: self._applied(name, a, u) for (name, u), a in pairs}
            columns = self.model.advance(columns, controls, (step - 1) * self.dt, self.is_open)
            info, shown = self._measure(columns, step * self.dt)
            names = info | controls | previous | {"t": step * self.dt}
            done = step == self.horizon or self.stop.at(names)
            rewards.append(gain(info) - before + each(names) + (final(names) if done else 0))
            if done:
                break
        filtered = [u for name, u in controls.items() if "lowpass" in self.actions[name]]
        observation = [*shown.real.ravel(), *shown.imag.ravel(), step / self.horizon, *filtered]
        dones = [n >= step for n in range(1, self.horizon + 1)]
        return rewards + [0] * (self.horizon - step), dones, info, observation
