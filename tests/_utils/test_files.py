"""Saves and commands that run side by side, or are killed."""

import errno
import fcntl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bayesgp._utils.files import claimed, write_atomically
from bayesgp.cli import output

STALLED_WRITER = """
import sys
from bayesgp._utils.files import claimed, write_atomically

def pieces():
    yield b"first half, "
    print("writing", flush=True)
    input()
    yield b"second half"

with claimed(sys.argv[1]):
    write_atomically(sys.argv[1], pieces())
"""


@pytest.fixture
def writer(tmp_path):
    """Another process, halfway through saving slow.csv. A line on its input lets it go on."""
    command = [sys.executable, "-c", STALLED_WRITER, tmp_path / "slow.csv"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, cwd=Path(__file__).parents[2], **pipes) as process:
        assert process.stdout.readline() == "writing\n"
        yield process
        process.kill()


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_running_save_keeps_its_claim_and_its_partial_file(writer, tmp_path):
    write_atomically(tmp_path / "other.csv", b"other")
    with pytest.raises(TimeoutError), claimed(tmp_path / "slow.csv"):
        pass
    writer.communicate("\n")
    assert (tmp_path / "slow.csv").read_text() == "first half, second half"
    assert names(tmp_path) == ["other.csv", "slow.csv"]


def test_a_killed_save_blocks_nothing_and_the_next_one_clears_up(writer, tmp_path):
    writer.kill()
    writer.wait()
    assert len(list(tmp_path.glob(".*.partial"))) == 1
    (tmp_path / ".notes.partial").write_text("not ours")
    with claimed(tmp_path / "slow.csv"):
        write_atomically(tmp_path / "other.csv", b"other")
    assert names(tmp_path) == [".notes.partial", "other.csv"]


def test_threads_save_side_by_side(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda k: write_atomically(tmp_path / f"{k % 2}", b"whole"), range(40)))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"0": "whole", "1": "whole"}


def test_a_file_system_without_locks_is_written_to_and_not_cleared(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    (running := tmp_path / f".{'0' * 32}.partial").touch()
    with claimed(tmp_path / "fit.nc"):
        write_atomically(tmp_path / "fit.nc", b"whole")
    assert (tmp_path / "fit.nc").read_text() == "whole"
    assert running.exists()


def test_a_save_makes_no_folder(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent/fit.nc"):
        write_atomically(tmp_path / "absent/fit.nc", b"")
    assert names(tmp_path) == []


def test_a_result_that_appears_just_before_the_claim_is_kept(tmp_path, monkeypatch):
    def late(path):
        path.write_text("theirs")
        return claimed(path)

    monkeypatch.setattr(output, "claimed", late)
    with (
        pytest.raises(ValueError, match="exists"),
        output.reserved([tmp_path / "out.csv"], lambda: False, []),
    ):
        pass


def test_a_command_that_fails_leaves_no_new_folders(tmp_path):
    with pytest.raises(KeyError), output.reserved([tmp_path / "a/b/out.csv"], lambda: False, []):
        raise KeyError
    assert names(tmp_path) == []
