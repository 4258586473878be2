"""Writing a file whole or not at all. Every file of a user's is written here."""

import errno
import os
import secrets
import shutil
from os import PathLike
from pathlib import Path

_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")


def write_file(
    path: str | PathLike[str], content: bytes, *, exclusive: bool = False, force: bool = False
) -> None:
    """However this ends, even by a kill, `path` holds what it held or else all of `content`.

    A link is followed and the mode is kept. `exclusive` raises FileExistsError if the name is
    taken, and `force` replaces a file that is read-only.
    """
    path = Path(path)
    try:
        if exclusive:
            _put(path, content, exclusive=True)
        elif _is_stream(path):
            with path.open("ab") as stream:
                stream.write(content)
        elif path.exists() and not force and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        else:
            _put(Path(os.path.realpath(path)), content, exclusive=False)
    except OSError as error:
        if error.errno is None:
            raise
        # The draft's name would mean nothing to the user.
        raise OSError(error.errno, error.strerror, str(path)) from None


def _is_stream(path: Path) -> bool:
    """A descriptor may lead to a plain file, which its owner has open and goes on writing."""
    return os.path.abspath(path).startswith(_DESCRIPTORS) or (path.exists() and not path.is_file())


def _put(path: Path, content: bytes, exclusive: bool) -> None:
    draft = path.with_name(f".qenvs-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if not exclusive and path.exists():
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if exclusive:
            _create(draft, path)
        else:
            os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _create(draft: Path, path: Path) -> None:
    try:
        os.link(draft, path)
    except OSError:  # the name is taken, which raises again, or the disk has no hard links
        path.touch(exist_ok=False)
        os.replace(draft, path)
