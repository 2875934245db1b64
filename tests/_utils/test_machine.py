"""Work keeps within a container's memory and cores, and every thread holds BLAS to one thread."""

import math
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from reference import B_X, B_Y

import bayesgp as bg
from bayesgp._utils import cgroups, errors, parallel
from bayesgp.inference.objective.objective import Objective

MB = 10**6
V1_UNLIMITED = 9223372036854771712


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Makes a mock of /proc/self and of the control groups' folders."""

    def make(membership, mounts, files):
        lines = [f"30 20 0:9 {root} {tmp_path / top} rw shared:4 - {kind}" for root, top, kind in mounts]
        own = {"cgroup": membership, "mountinfo": "\n".join(["20 1 8:1 / / rw - ext4 /dev/sda rw", *lines])}
        for name, text in (own | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        cgroups._groups.cache_clear()

    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    monkeypatch.setattr(parallel.loky, "cpu_count", lambda: 64)
    yield make
    cgroups._groups.cache_clear()


def test_the_tightest_of_nested_version_2_groups_counts(machine):
    files = {
        "fs/pod/job/step/memory.max": "max",
        "fs/pod/job/step/cpu.max": "max 100000",
        "fs/pod/job/memory.max": 300 * MB,
        "fs/pod/job/memory.current": 50 * MB,
        "fs/pod/job/cpu.max": "250000 100000",
        "fs/pod/memory.max": 500 * MB,
        "fs/pod/memory.current": 480 * MB,  # Mostly another job's. Shared memory cannot be dropped.
        "fs/pod/memory.stat": f"file {150 * MB}\nshmem {70 * MB}\nactive_file {30 * MB}\ninactive_file {50 * MB}",
        "fs/pod/cpu.max": "800000 100000",
    }
    machine("0::/pod/job/step", [("/", "fs", "cgroup2 cgroup2 rw")], files)
    assert errors.free_memory() == 100 * MB
    assert parallel.usable_cores() == 3
    assert parallel.usable_cores(bytes_each=35 * MB) == 2
    assert parallel.usable_cores(8) == 8
    x = np.linspace(0, 1, 5000)
    with pytest.raises(MemoryError, match="0.1 GB are free"):
        bg.GP(bg.ExpQuad(), solver=bg.Dense()).find_MAP(x, np.sin(x))


@pytest.mark.parametrize(("root", "folder"), [("/", "/docker/abc"), ("/docker/abc", ""), ("/moved", "")])
def test_version_1_is_read_on_the_host_and_inside_a_container(machine, root, folder):
    files = {
        f"memory{folder}/memory.limit_in_bytes": 400 * MB,
        f"memory{folder}/memory.usage_in_bytes": 390 * MB,
        f"memory{folder}/memory.stat": f"inactive_file 1\ntotal_inactive_file {90 * MB}\ntotal_active_file {MB}",
        f"cpu,cpuacct{folder}/cpu.cfs_quota_us": 50000,
        f"cpu,cpuacct{folder}/cpu.cfs_period_us": 100000,
    }
    mounts = [(root, name, f"cgroup cgroup rw,{name}") for name in ("cpuset", "memory", "cpu,cpuacct")]
    membership = "5:cpuset:/\n4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/other"
    machine(membership, [*mounts, ("/", "unified", "cgroup2 cgroup2 rw")], files)
    assert errors.free_memory() == 101 * MB
    assert parallel.usable_cores() == 1


def test_a_version_1_limit_above_the_container_counts(machine):
    files = {
        "memory/memory.limit_in_bytes": V1_UNLIMITED,
        "memory/memory.usage_in_bytes": 50 * MB,
        "memory/memory.stat": f"hierarchical_memory_limit {200 * MB}",
    }
    machine("4:memory:/task/abc", [("/task/abc", "memory", "cgroup cgroup rw,memory")], files)
    assert errors.free_memory() == 150 * MB


def test_a_group_over_its_limit_has_no_memory_free(machine):
    machine("0::/", [("/", "fs", "cgroup2 none rw")], {"fs/memory.max": MB, "fs/memory.current": 2 * MB})
    assert errors.free_memory() == 0
    assert parallel.usable_cores(bytes_each=100 * MB) == 1


@pytest.mark.parametrize("membership", ["", "0::/gone", "4:memory:/\n3:cpu:/"])
def test_groups_without_limits_leave_the_whole_machine(machine, membership):
    files = {
        "v1/memory.limit_in_bytes": V1_UNLIMITED,
        "v1/cpu.cfs_quota_us": -1,
        "v1/cpu.cfs_period_us": 100000,
    }
    machine(membership, [("/", "v1", "cgroup cgroup rw,memory,cpu"), ("/", "v2", "cgroup2 none rw")], files)
    assert cgroups.free_memory() == math.inf
    assert parallel.usable_cores() == 64


class MockBlas:
    """Keeps its count in `state`, which belongs to the process or to each thread."""

    def __init__(self, internal_api, threading_layer, state):
        self.internal_api, self.threading_layer, self._state = internal_api, threading_layer, state

    def get_num_threads(self):
        return getattr(self._state, "count", 8)

    def set_num_threads(self, count):
        self._state.count = count


@pytest.fixture
def blas_threads(monkeypatch):
    """Gives the calling thread's counts in three mock libraries, of which the first has one for the process."""
    libraries = [
        MockBlas("openblas", "pthreads", SimpleNamespace()),
        MockBlas("openblas", "openmp", threading.local()),
        MockBlas("mkl", "intel", threading.local()),
    ]
    controller = SimpleNamespace(select=lambda **_: SimpleNamespace(lib_controllers=libraries))
    monkeypatch.setattr(parallel, "ThreadpoolController", lambda: controller)
    parallel._blas_libraries.cache_clear()
    libraries[2].set_num_threads(3)
    yield lambda: [library.get_num_threads() for library in libraries]
    parallel._blas_libraries.cache_clear()


def test_every_worker_has_one_blas_thread_and_the_caller_gets_its_own_back(blas_threads):
    together = threading.Barrier(3)

    def work(_):
        together.wait(10)
        return parallel.thread_map(lambda _: blas_threads(), range(4), 2) + [blas_threads()]

    assert np.all(np.equal(parallel.thread_map(work, range(3), 3), 1))
    assert blas_threads() == [8, 8, 3]
    with pytest.raises(ZeroDivisionError):
        parallel.thread_map(lambda k: 1 / k, range(3), 2)
    assert blas_threads() == [8, 8, 3]


def test_overlapping_fits_each_restore_their_own_thread(blas_threads):
    with ThreadPoolExecutor(1) as other:
        with parallel.one_blas_thread:
            other.submit(parallel.one_blas_thread.__enter__).result()
        assert blas_threads() == [1, 8, 3]
        assert other.submit(blas_threads).result() == [1, 1, 1]
        other.submit(parallel.one_blas_thread.__exit__).result()
        assert other.submit(blas_threads).result() == [8, 8, 8]
    assert blas_threads() == [8, 8, 3]


def test_the_threads_of_nuts_have_one_blas_thread(blas_threads, monkeypatch):
    seen, evaluate = set(), Objective.value_and_gradient

    def watched(self, point):
        seen.update(blas_threads())
        return evaluate(self, point)

    monkeypatch.setattr(Objective, "value_and_gradient", watched)
    with warnings.catch_warnings(action="ignore", category=bg.FitWarning):
        bg.GP(bg.Matern52()).sample(B_X, B_Y, "nuts", draws=20, tune=20, random_seed=0, progressbar=False)
    assert seen == {1}
    assert blas_threads() == [8, 8, 3]
