"""Reading a project's files as they are in a commit."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from click import UsageError

from qenvs_gen.syntax.diagnostics import shown_path

_SHALLOW = "This clone is shallow: fetch it, as with `git fetch --depth 1 origin main:main`."


class Repository:
    """Paths are those of the working tree, under `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        found = self._run("rev-parse", "--git-dir")
        if found.returncode:
            reason = found.stderr.decode(errors="replace").strip()
            raise UsageError(f"{shown_path(folder)} must be in a git repository. {reason}")

    def commit(self, ref: str) -> str:
        found = self._run("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        if found.returncode == 0:
            return found.stdout.decode().strip()
        is_shallow = self._output("rev-parse", "--is-shallow-repository").strip() == b"true"
        hint = _SHALLOW if is_shallow else "Check its spelling, or fetch it."
        raise UsageError(f"git knows no commit {ref!r}. {hint}")

    def files(self, commit: str, under: Path) -> dict[Path, bytes]:
        """The file `under`, or the files in that folder."""
        listing = self._output("ls-tree", "-r", "-z", commit, "--", self._inside(under))
        entries = [entry.split(b"\t", 1) for entry in listing.split(b"\0") if b" blob " in entry]
        names = b"".join(details.split()[2] + b"\n" for details, _ in entries)
        stream, start, found = self._output("cat-file", "--batch", given=names), 0, {}
        for _, name in entries:
            content = stream.index(b"\n", start) + 1
            end = content + int(stream[start:content].split()[2])
            found[self.folder / os.fsdecode(name)] = stream[content:end]
            start = end + 1
        return found

    def names(self, commit: str) -> list[Path]:
        """Every file of the commit, also outside `folder`."""
        top = os.fsdecode(self._output("rev-parse", "--show-cdup").strip()) or "."
        listing = self._output("ls-tree", "-r", "-z", "--name-only", commit, "--", top)
        return [self.folder / os.fsdecode(name) for name in listing.split(b"\0") if name]

    def history(self, commit: str, paths: Iterable[Path]) -> list[str]:
        """`commit`, then the earlier ones that changed any of `paths`, the latest first."""
        changed = self._output("rev-list", commit, "--", *map(self._inside, paths))
        return [commit, *changed.decode().split()]

    def path_from_top(self, path: Path) -> str:
        top = Path(self._output("rev-parse", "--show-toplevel").decode().strip())
        is_inside = path.resolve().is_relative_to(top)
        return path.resolve().relative_to(top).as_posix() if is_inside else str(path)

    def _inside(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def _output(self, *words: str, given: bytes = b"") -> bytes:
        found = self._run(*words, given=given)
        if found.returncode:
            raise OSError(f"git {words[0]} failed: {found.stderr.decode(errors='replace').strip()}")
        return found.stdout

    def _run(self, *words: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        # A hook's GIT_DIR would make git take `folder` for the top of the working tree.
        outer = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE")}
        command = ["git", "--literal-pathspecs", "-C", str(self.folder), *words]
        return subprocess.run(command, input=given, capture_output=True, env=outer)
