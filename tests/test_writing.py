"""Replacing a file: its permissions and links stay, and two writers never undo each other."""

import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import coma_torch as coma
from coma_torch.runtime.files import atomic, clear_leftovers, write_bytes
from coma_torch.runtime.locks import BusyError, locked
from coma_torch.runtime.storage import read_tensors, write_tensors

HOLDER = """
import sys
from coma_torch.runtime.files import atomic
with atomic(sys.argv[1]) as scratch:
    scratch.write_text("half")
    print("writing", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def store(path, value, **options):
    return write_tensors(path, "model", {}, {"value": torch.tensor([value])}, **options)


def test_a_new_file_follows_the_umask_unless_it_is_private():
    store("open", 1)
    store("closed", 1, private=True)
    assert mode("open") == 0o644
    assert mode("closed") == 0o600


@pytest.mark.parametrize("wanted", [0o600, 0o640, 0o666])
@pytest.mark.parametrize("private", [False, True])
def test_a_replaced_file_keeps_its_mode_and_links(wanted, private):
    store("real/file", 1)
    os.chmod("real/file", wanted)
    os.utime("real/file", (0, 0))
    os.symlink("real/file", "link")
    store("link", 2, private=private)
    assert Path("link").is_symlink()
    assert read_tensors("real/file", "model").tensors["value"] == 2
    assert mode("real/file") == wanted
    assert os.path.getmtime("real/file") > 0
    assert os.listdir("real") == ["file"]


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
def test_a_replaced_file_keeps_its_owner_and_a_lost_group_loses_its_rights(monkeypatch):
    write_bytes("file", b"1")
    os.chown("file", 1234, 4321)
    os.chmod("file", 0o640)
    write_bytes("file", b"2")
    assert (os.stat("file").st_uid, os.stat("file").st_gid, mode("file")) == (1234, 4321, 0o640)

    def forbidden(*_):
        raise PermissionError

    monkeypatch.setattr(os, "chown", forbidden)
    write_bytes("file", b"3")
    assert mode("file") == 0o600


def test_a_read_only_file_is_refused(monkeypatch):
    write_bytes("file", b"1")
    monkeypatch.setattr(os, "access", lambda path, _: bool(mode(path) & stat.S_IWUSR))  # as for anyone but root
    os.chmod("file", 0o444)
    with pytest.raises(coma.InputError, match="read-only"):
        write_bytes("file", b"2")
    assert Path("file").read_bytes() == b"1"


def test_nobody_else_can_reach_the_scratch_file():
    with atomic("file") as scratch:
        assert mode(scratch.parent) == 0o700


def test_a_pipe_is_written_to_and_stays():
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_bytes("pipe", b"content")
    assert os.read(reader, 99) == b"content"
    assert Path("pipe").is_fifo()
    os.close(reader)


def test_the_longest_name_and_a_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    name = "é" * 127
    store(f"~/{name}", 3)
    assert read_tensors(f"~/{name}", "model").tensors["value"] == 3
    assert os.listdir() == ["home"]
    assert os.listdir("home") == [name]


def test_a_file_that_changed_since_it_was_read_is_not_replaced():
    store("file", 1)
    opened = read_tensors("file", "model").checksum
    second = store("file", 2, replaces=opened)
    with pytest.raises(coma.InputError, match="has changed since"):
        store("file", 3, replaces=opened)
    assert read_tensors("file", "model").checksum == second
    assert os.listdir() == ["file"]


def test_writers_take_turns():
    Path("count").write_text("0")
    os.symlink("count", "link")

    def add_one(name):
        with locked(Path(name), wait=True):
            write_bytes(name, str(int(Path(name).read_text()) + 1).encode())

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add_one, ["count", "link"] * 30))
    assert Path("count").read_text() == "60"
    assert sorted(os.listdir()) == ["count", "link"]


@pytest.mark.parametrize("tidy", [lambda: write_bytes("file", b"whole"), lambda: clear_leftovers(Path())])
def test_a_lock_ends_with_its_process_and_its_leftovers_go(tidy):
    Path("file").write_text("whole")
    with subprocess.Popen([sys.executable, "-c", HOLDER, "file"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"writing\n"
        with pytest.raises(BusyError), locked(Path("file"), wait=False):
            pass
        clear_leftovers(Path())
        job.kill()
    assert len(os.listdir()) == 3
    tidy()
    assert os.listdir() == ["file"]
    assert Path("file").read_text() == "whole"
