"""Writing a user's file."""

import os
import resource
import stat

import pytest

from qenvs.pulses import Pulse
from qenvs.support.files import write_file


def test_a_failed_save_keeps_the_old_file_and_leaves_no_draft(tmp_path):
    file = tmp_path / "best.json"
    file.write_text("precious")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, usual[1]))
    try:
        with pytest.raises(OSError, match="best.json"):
            Pulse([[0.5]] * 100, 1).to_json(file)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert file.read_text() == "precious" and os.listdir(tmp_path) == ["best.json"]


def test_a_link_and_a_mode_are_kept(tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    link.symlink_to(file)
    write_file(link, b"first")
    file.chmod(0o640)
    write_file(link, b"second")
    assert link.is_symlink() and file.read_bytes() == b"second"
    assert stat.S_IMODE(file.stat().st_mode) == 0o640


def test_a_pipe_or_an_open_descriptor_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        write_file(tmp_path / "pipe", b"text")
        assert pipe.read() == b"text"
    with (tmp_path / "log").open("a+b") as log:
        write_file(f"/dev/fd/{log.fileno()}", b"text")
        assert log.read() == b"text"


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_an_exclusive_write_takes_only_a_free_name(tmp_path, monkeypatch, has_hard_links):
    def unsupported(*_):
        raise PermissionError(1, "Operation not permitted")

    if not has_hard_links:
        monkeypatch.setattr(os, "link", unsupported)
    write_file(tmp_path / "file", b"first", exclusive=True)
    with pytest.raises(FileExistsError):
        write_file(tmp_path / "file", b"second", exclusive=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"first"]
