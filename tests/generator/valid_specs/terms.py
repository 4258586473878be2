"""Expressions as text and value together, and the scalar ones."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Term(NamedTuple):
    text: str
    at: Callable  # of a dict of the names that vary: controls, t, measured values

    @property
    def value(self):
        return self.at({})


def fixed(text, value):
    return Term(text, lambda _: value)


def variable(name):
    return Term(name, lambda names: names[name])


def apply(form, function, *terms):
    texts = [term.text if term.text.isidentifier() else f"({term.text})" for term in terms]
    return Term(form.format(*texts), lambda names: function(*(term.at(names) for term in terms)))


def total(terms):
    return apply(" + ".join(["{}"] * len(terms)), lambda *values: sum(values), *terms)


def times(number, term):
    return apply("{} * {}", lambda c, x: c * x, number, term)


def literal(rng, low=0.2, high=1.5):
    # The last digit keeps a threshold off the round values that controls and times take.
    value = round(round(rng.uniform(low, high), 2) + 0.0013, 4)
    return fixed(repr(value), value)


def complex_literal(rng):
    a, b = literal(rng, -1, 1).value, literal(rng).value
    return rng.choice(
        [fixed(f"{a} - {b}j", a - 1j * b), fixed(f"{b} * exp({a}j)", b * np.exp(1j * a))]
    )


SMOOTH = [
    ("{} + {}", lambda a, b: a + b),
    ("{} - {}", lambda a, b: a - b),
    ("{} * {}", lambda a, b: a * b),
    ("{} / (1 + {}^2)", lambda a, b: a / (1 + b**2)),
    ("-{}^2 / 2", lambda a: -(a**2) / 2),
    ("2^-{}**2", lambda a: 2.0 ** -(a**2)),
    ("sin({} + {})", lambda a, b: np.sin(a + b)),
    ("cos(pi * {})", lambda a: np.cos(np.pi * a)),
    ("tanh({})", np.tanh),
    ("tan(sin({}))", lambda a: np.tan(np.sin(a))),
    ("exp(-{}^2)", lambda a: np.exp(-(a**2))),
    ("sqrt(1 + {}^2)", lambda a: np.sqrt(1 + a**2)),
    ("log(2 + cos({}))", lambda a: np.log(2 + np.cos(a))),
    (
        "asin(sin({}) / 2) - acos(cos({}) / 3)",
        lambda a, b: np.arcsin(np.sin(a) / 2) - np.arccos(np.cos(b) / 3),
    ),
    ("abs(2 + exp(1j * {}))", lambda a: abs(2 + np.exp(1j * a))),
    ("sum({}^k / 4 for k in range(3))", lambda a: (1 + a + a**2) / 4),
    ("prod([cos(k * {}) for k in range(1, 3)])", lambda a: np.cos(a) * np.cos(2 * a)),
]
KINKED = [
    ("abs({})", abs),
    ("min({}, {})", min),
    ("max({}, {}, 0.1)", lambda a, b: max(a, b, 0.1)),
    ("{} if {} > 0.31731 else {}", lambda a, b, c: a if b > 0.31731 else c),
    ("{0} if -0.41731 < {1} <= 0.61731 else 0", lambda a, b: a if -0.41731 < b <= 0.61731 else 0),
    (
        "1 if not {0} >= 0.21731 or {0} > 0.71731 and {1} < 0.91731 else -{1}",
        lambda a, b: 1 if a < 0.21731 or a > 0.71731 and b < 0.91731 else -b,
    ),
    ("({} + 0.11731) % 0.7", lambda a: (a + 0.11731) % 0.7),
    ("({} + 0.11731) // 0.7 / 3", lambda a: (a + 0.11731) // 0.7 / 3),
    ("sqrt({0}) if {0} > 0.01731 else 0.5", lambda a: np.sqrt(a) if a > 0.01731 else 0.5),
]


def real(rng, needed, others=(), forms=SMOOTH + KINKED, depth=2):
    """A real function of `needed`, and perhaps of `others`, that is finite everywhere."""
    if depth == 0 or rng.random() < 0.35:
        return needed
    form, function = rng.choice(forms)
    count = form.count("{}") or 1 + ("{1}" in form)
    leaves = [needed] + [rng.choice([*others, literal(rng)]) for _ in range(count - 1)]
    return apply(form, function, *(real(rng, x, others, forms, depth - 1) for x in leaves))


def envelope(rng, duration, dt, control):
    """A function of t, and a function that lists the times at which it jumps or bends."""
    t = variable("t")
    a, b = sorted(literal(rng, 0.05 * duration, 0.95 * duration).value for _ in range(2))
    smooth = real(rng, t, [control], SMOOTH, depth=1)
    rate = rng.choice([3, 7])
    choices = [
        (smooth, []),
        (apply(f"cos({rate} * t + {{}})", lambda u, t: np.cos(rate * t + u), control, t), []),
        (apply(f"{{}} if t < {a} else -0.5", lambda x, t: x if t < a else -0.5, smooth, t), [a]),
        (apply(f"1 if {a} <= t < {b} else 0", lambda t: float(a <= t < b), t), [a, b]),
        (
            apply(f"9 if abs(t - {a}) < 0.004 else 0", lambda t: 9 * (abs(t - a) < 0.004), t),
            [a - 0.004, a + 0.004],
        ),
        (apply("1 if t >= dt else t", lambda t: 1 if t >= dt else t, t), []),
        (apply(f"abs(t - {a})", lambda t: abs(t - a), t), [a]),
        (apply(f"min(t / {a}, 1)", lambda t: min(t / a, 1), t), [a]),
        (apply(f"max({a}, min(t, {b}))", lambda t: max(a, min(t, b)), t), [a, b]),
        (apply("abs(sin(7 * t))", lambda t: abs(np.sin(7 * t)), t), np.arange(9) * np.pi / 7),
        (apply("t % 0.37", lambda t: t % 0.37, t), np.arange(9) * 0.37),
        (apply("t // 0.37 / 3", lambda t: t // 0.37 / 3, t), np.arange(9) * 0.37),
        (apply("sin(pi * t / duration)^2", lambda t: np.sin(np.pi * t / duration) ** 2, t), []),
    ]
    if rng.random() < 0.12:  # The control moves the switch.
        moved = apply(f"{a} + {{}} / 8", lambda u: a + u / 8, control)
        form, function = rng.choice([("1 if {} < {} else 0", np.less), ("min({}, {})", min)])
        return apply(form, function, t, moved), lambda names: [moved.at(names)]
    term, breaks = rng.choice(choices)
    return term, lambda _: breaks
