"""A small valid task to spoil, and what the command says of it. § marks where a fault is."""

from tests.support import cli, write_spec

PATH = "tasks/lab/Flip-v0.yaml"
MODEL = {
    "parameters": "{w: 1}",
    "systems": "{q: {levels: 2}}",
    "controls": "[u]",
    "hamiltonian": "w*q.z + u*q.x",
    "initial_state": "ket(0)",
    "observables": "{z: q.z}",
}
TASK = {
    "description": "Flip a qubit.",
    "target": "{state: ket(1)}",
    "horizon": "4",
    "dt": "0.25",
    "action_bound": "2",
    "reward": "fidelity",
}
_OF_THE_MODEL = {*MODEL, "let", "dissipators", "require", "correlations"}


def entries(values, indent=""):
    """One key a line. A value of None leaves its key out; further lines go under the key."""
    lines = (f"{key}: {text}" for key, text in values.items() if text is not None)
    return "".join(indent + line.replace("\n", f"\n{indent}  ") + "\n" for line in lines)


def body(**changes):
    """A key that both can have goes to the other one as model_variables or task_controls."""
    model, task = dict(MODEL), dict(TASK)
    for key, text in changes.items():
        owner = model if key in _OF_THE_MODEL or key.startswith("model_") else task
        owner[key.removeprefix("model_").removeprefix("task_")] = text
    return ("" if "model" in task else "model:\n" + entries(model, "  ")) + entries(task)


def task(id="lab/Flip-v0", **changes):
    return f"spec: 1\nid: {id}\n{body(**changes)}"


def model(name="Qubit-v0", **changes):
    return f"spec: 1\nname: {name}\ndescription: A qubit.\n{entries(MODEL | changes)}"


def refused(folder, files):
    """The messages of `check`, which must stand at the marks, quote their lines, and be all."""
    marks = []
    for path, text in sorted(files.items()):
        file = write_spec(folder, path, text.replace("§", ""))
        for number, line in enumerate(text.splitlines(), 1):
            if "§" in line:
                marks.append((f"{file}:{number}:{line.index('§') + 1}", line.replace("§", "")))
    result = cli("check", "--specs", folder / "specs")
    assert result.exit_code == 1, result.output
    *lines, _total = result.stderr.splitlines()
    found = [line.split(": error: ", 1) for line in lines[::3]]
    assert [place for place, *_ in found] == [place for place, _ in marks], result.stderr
    for (_, line), excerpt, caret in zip(marks, lines[1::3], lines[2::3], strict=True):
        assert excerpt.strip() in line.replace("\t", " ") and caret.strip() == "^"
    return [message for _, message in found]


def assert_says(message, *phrases):
    assert all(phrase in message for phrase in phrases), message
