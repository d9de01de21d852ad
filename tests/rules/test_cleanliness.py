"""When an isolation run may begin, and when a worker gives way. The cgroup is a folder, and the clock is the test's."""

import os
import tempfile

import pytest

from queueworker.rules import flight_record
from queueworker.rules.job import ClaimedJob
from queueworker.runtime.ipc.flight_recorder import FlightRecorder
from queueworker.runtime.supervisor import cleanliness, leftovers
from queueworker.runtime.supervisor.leftovers import Programs, Volumes, files_at_first_start
from queueworker.runtime.supervisor.memory import Cgroup
from queueworker.runtime.supervisor.memory_gauge import MemoryGauge
from queueworker.units import MIB

SUSPECT = ClaimedJob(7, 70, "report", "default", isolate=True)
OLDER_THAN_THE_POD = ClaimedJob(8, 80, "report", "default", waited=3600 * 10**6, isolate=True)


class Container:
    """It has 256Mi."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.now, self.programs = folder, 1.0, Programs()
        (folder / "cgroup.controllers").touch()
        (folder / "memory.max").write_text(str(256 * MIB))
        self.hold_files(0)
        monkeypatch.setattr(cleanliness, "monotonic", lambda: self.now)
        monkeypatch.setattr(leftovers, "other_programs", lambda *_: self.programs)
        monkeypatch.setattr(leftovers, "files_at_first_start", lambda *given: files_at_first_start(*given, folder))
        monkeypatch.setattr(Volumes, "in_memory", lambda _: self.files)

    def hold_files(self, megabytes):
        self.files = megabytes * MIB
        (self.folder / "memory.stat").write_text(f"anon {40 * MIB}\nshmem {self.files}\n")

    def start_worker(self, pod_uid="pod"):
        cgroup = Cgroup(self.folder, self.folder / "no membership")
        recorder = FlightRecorder(str(self.folder / "record"), "a" * 16, 256 * MIB, 1)
        self.worker = cleanliness.Cleanliness(cgroup, MemoryGauge(cgroup, 256 * MIB, 1), recorder, 1, pod_uid)
        self.worker.begin()
        recorder.begin()
        return self.worker

    def admits_after(self, seconds, job=SUSPECT):
        self.now += seconds
        return self.worker.admits(job)

    def idle_for_a_minute(self):
        self.worker.measure_files()
        for seconds in 0, 60:
            self.worker.review_while_idle(self.now + seconds)

    @property
    def asks_for_a_new_pod(self):
        return flight_record.parse((self.folder / "record").read_text()).dirty


@pytest.fixture
def container(tmp_path, monkeypatch):
    return Container(tmp_path, monkeypatch)


@pytest.mark.parametrize(("pod_uid", "remedy"), [("pod", "its pod has to be replaced"), (None, "a new container")])
def test_a_worker_gives_way_if_files_stay_that_an_isolation_run_waits_for(container, pod_uid, remedy):
    worker = container.start_worker(pod_uid)
    worker.note_handover()
    container.hold_files(64)

    assert (container.admits_after(0), worker.problem) == (False, None)
    assert not container.admits_after(5)
    assert "/dev/shm, take 64Mi" in worker.problem and remedy in worker.problem
    assert container.asks_for_a_new_pod


@pytest.mark.parametrize("megabytes", [10, 50])
@pytest.mark.parametrize("leaves", [True, False])
def test_an_isolation_run_waits_for_a_visitor_but_not_for_ever(container, leaves, megabytes):
    worker = container.start_worker()
    worker.note_handover()
    container.programs = Programs(visitors=megabytes * MIB)
    assert (container.admits_after(0), container.admits_after(20), worker.problem) == (False, False, None)

    container.programs = Programs() if leaves else container.programs

    assert (container.admits_after(20), container.asks_for_a_new_pod) == (leaves, not leaves)


def test_a_small_visitor_that_stays_neither_excuses_an_isolation_run_nor_takes_its_room(container):
    worker = container.start_worker()
    container.programs = Programs(visitors=5 * MIB)

    assert container.admits_after(0)
    worker.leftovers.measure_programs()
    assert (worker.leftovers.visitors, worker.leftovers.tolerated) == (0, 5 * MIB)

    container.programs = Programs()
    worker.leftovers.measure_programs()
    assert worker.leftovers.tolerated == 0


def test_the_flight_record_does_not_round_a_small_visitor_away(container):
    worker = container.start_worker()
    container.programs = Programs(visitors=300 * 1024)

    worker.leftovers.measure_programs()
    worker.measure_files()

    assert flight_record.parse((container.folder / "record").read_text()).memory.visitors


def test_a_new_pod_is_never_given_up_before_its_first_job(container):
    worker = container.start_worker()
    container.hold_files(200)  # by a sidecar
    worker.note_use(245 * MIB, 0)

    container.idle_for_a_minute()

    assert (container.admits_after(0), worker.problem) == (True, None)


@pytest.mark.parametrize(("age", "has_restarted", "tries"), [(10, False, True), (600, False, False), (10, True, False)])
def test_a_suspect_does_not_go_round_for_ever_where_each_new_pod_builds_a_cache(container, age, has_restarted, tries):
    for _ in range(1 + has_restarted):
        container.start_worker().note_handover()
    container.hold_files(64)

    assert not container.admits_after(age, OLDER_THAN_THE_POD)
    assert container.admits_after(5, OLDER_THAN_THE_POD) == tries

    assert not any(container.admits_after(seconds, OLDER_THAN_THE_POD) for seconds in (1, 5))
    assert container.asks_for_a_new_pod


def test_a_restarted_container_knows_the_files_of_its_predecessor_from_those_that_the_pod_began_with(container):
    container.hold_files(30)
    container.start_worker()
    container.hold_files(94)

    worker = container.start_worker()

    assert (worker.leftovers.inherited, container.admits_after(0)) == (64 * MIB, False)


@pytest.mark.parametrize(("biggest_use", "is_kept"), [(100, True), (195, False)])
def test_a_cache_in_memory_costs_the_pod_only_if_its_jobs_no_longer_fit(container, caplog, biggest_use, is_kept):
    worker = container.start_worker()
    worker.note_handover()
    worker.note_use(biggest_use * MIB, 0)
    container.hold_files(64)

    container.idle_for_a_minute()

    assert (worker.problem is None, "take 64Mi" in caplog.text) == (is_kept, is_kept)


def test_a_worker_that_shares_its_cgroup_with_other_programs_never_gives_way(container):
    container.programs = Programs(visitors=5 * MIB, others=20 * MIB)
    container.start_worker(pod_uid=None).note_handover()
    container.hold_files(64)

    assert container.admits_after(0)
    assert container.worker.leftovers.visitors == 0  # or the one from the start would excuse every job for ever


def test_only_the_empty_dirs_of_a_pod_count_as_its_disk(tmp_path):
    for name in "scratch", "data":
        (tmp_path / name / "inner").mkdir(parents=True)
        (tmp_path / name / "inner/file").write_bytes(os.urandom(MIB))
    (tmp_path / "mountinfo").write_text(
        f"1 0 8:1 /pods/a/volumes/kubernetes.io~empty-dir/tmp {tmp_path}/scratch rw,relatime - ext4 /dev/sda1 rw\n"
        f"2 0 8:2 / {tmp_path}/data rw,relatime shared:1 - ext4 /dev/sdb rw\n"
        f"3 0 0:3 / {tmp_path}/data ro,relatime - tmpfs tmpfs rw\n"
    )
    volumes = Volumes(tmp_path / "mountinfo")

    assert (round(volumes.on_disk() / MIB), volumes.in_memory()) == (1, 0)


def test_a_folder_of_the_node_is_not_the_pods_memory(tmp_path):
    """An agent's socket is often mounted from the node's /run, which every pod on the node adds to."""
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        file.write(bytes(MIB))
        file.flush()
        sizes = {}
        for root in "/", "/datadog":
            (tmp_path / "mountinfo").write_text(f"1 0 0:3 {root} /dev/shm rw,relatime - tmpfs tmpfs rw\n")
            sizes[root] = Volumes(tmp_path / "mountinfo").in_memory()

    assert (sizes["/"] >= MIB, sizes["/datadog"]) == (True, 0)
