"""How a job on MPI starts, and how it ends when a rank fails. jobs.py has the ranks' side."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import opdock
from opdock import dist

FAILED = "failed: collective.replicated_all_reduce: "
STAYS_FAILED = f"{FAILED}no collective can run, since an earlier one failed: "


@pytest.fixture
def job(mpirun):
    """Gives the CompletedProcess, with each rank's lines in `said`."""

    def run(count, *arguments, check=True):
        script = Path(__file__).with_name("jobs.py")
        result = mpirun(count, sys.executable, script, *arguments, check=check)
        lines = [line.partition(": ") for line in result.stdout.splitlines()]
        result.said = [[text for who, _, text in lines if who == str(r)] for r in range(count)]
        return result

    return run


def python(code, **env):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True)


def test_a_late_rank_is_named_and_the_world_stays_failed(job):
    (first, second), (late,) = job(2, "late", check=False).said
    cause = "rank 1 did not come within the time limit of 0.2 s"
    assert first.startswith(FAILED + cause)
    assert second.startswith(STAYS_FAILED + cause)
    assert late.startswith(f"{FAILED}rank 0 has given up: {cause}")


def test_a_stopped_rank_gives_an_error_and_then_the_end_of_the_job(job):
    result = job(2, "signalled", "SIGSTOP", "check", check=False)
    assert result.said[0][0].startswith(f"{FAILED}rank 1 did not come")
    assert "rank 1 has not followed within 0.3 s" in result.stderr
    assert result.returncode != 0


def test_a_rank_that_is_stuck_within_mpi_ends_the_job(job):
    result = job(2, "signalled", "SIGSTOP", "no check", check=False)
    assert "an MPI collective has not ended within the time limit of 0.3 s" in result.stderr
    assert result.returncode != 0


def test_a_dead_rank_ends_the_job(job):
    assert job(2, "signalled", "SIGKILL", "check", check=False).returncode == 128 + 9


def test_nobody_waits_for_a_rank_that_has_exited(job):
    assert job(2, "leave", 0).said == [[f"{FAILED}rank 1 has left the job"], []]
    assert job(2, "leave", 3, check=False).returncode != 0


def test_ranks_that_disagree_on_their_group_all_fail(job):
    for first, second in job(4, "other_groups").said:
        assert first.startswith(FAILED)
        assert "the ranks disagree" in first
        assert "in another group" in first
        assert second.startswith(STAYS_FAILED)


def test_batches_are_not_mixed_after_a_kernel_has_failed_on_one_rank(job):
    first, second = job(2, "failed_on_one").said
    assert "99" in second[0]
    assert "failed on only some ranks" in first[0]
    assert "failed on only some ranks" in second[1]


def test_a_refusal_of_the_first_collective_is_heard_with_the_check_off(job):
    assert "rank 1: refused the call" in job(2, "refused_at_once").said[0][0]


def test_only_a_gradient_that_exchanges_tells_of_its_refusal(job):
    first, second = job(2, "refused_gradients").said
    assert first[0] == "1.0"
    assert "rank 1: refused the call" in first[1]
    assert first[2] == second[2] == "2.0"


def test_a_communicator_of_mpi4py_is_adopted(job):
    said = job(4, "adopt").said
    gathered = ["1 of 2: [2 0]", "1 of 2: [3 1]", "0 of 2: [2 0]", "0 of 2: [3 1]"]
    assert [lines[1] for lines in said] == gathered
    for null, _, again, finalized in said:
        assert null == "the communicator to adopt is null or freed"
        assert again.startswith("this process has already joined a world")
        assert finalized == f"{FAILED}MPI has been finalized"


def test_a_child_takes_no_part_and_does_no_harm(job):
    for rank, (started, early, first, late, second) in enumerate(job(2, "children").said):
        assert started.startswith(f"{FAILED}this process was forked or started by one of a job's")
        assert early == started
        assert late.startswith(f"{FAILED}this process was forked from rank {rank}")
        assert first == second == "2.0"


def test_a_child_of_a_lone_process_is_not_locked_out_by_its_parents_threads():
    result = python("""if True:
        import os, signal, threading, time, numpy as np
        from opdock import dist
        def keep_reducing(x=np.ones(1 << 21)):
            while True:
                dist.replicated_all_reduce(x)
        dist.replicated_all_reduce(np.ones(1))
        threading.Thread(target=keep_reducing, daemon=True).start()
        for _ in range(5):
            time.sleep(0.02)
            if os.fork() == 0:
                signal.alarm(30)
                os._exit(int(dist.replicated_all_reduce(np.full(1, 7))[0]))
            print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
        os._exit(0)
    """)
    assert result.stdout.split() == ["7"] * 5


def test_only_the_threads_that_mpis_level_allows_reach_other_ranks(job):
    for joining, reducing, on_main_thread in job(2, "funneled").said:
        assert joining.startswith(f"{FAILED}MPI runs at the thread level MPI_THREAD_FUNNELED")
        assert reducing == joining
        assert on_main_thread == "2.0"


def test_a_signal_handler_that_raises_ends_each_kind_of_wait(job, tmp_path):
    late, waiting = job(2, "interrupted", tmp_path).said
    assert "a signal handler can't reach other ranks" in waiting.pop(3)
    cause = "the wait for other ranks was interrupted"
    assert late == ["2.0", "2.0", f"{FAILED}rank 1 has given up: {cause}"]
    assert waiting == [
        *("interrupted", "2.0"),
        "interrupted",
        *("interrupted", "2.0"),
        *("interrupted", STAYS_FAILED + cause),
    ]


@pytest.mark.parametrize("how", ["exception", "status"])
def test_a_failed_exit_ends_the_job_also_when_mpi4py_finalizes_mpi(job, how):
    if how == "status" and sys.version_info < (3, 12):
        pytest.skip("Python 3.11 can't show the status of SystemExit")
    result = job(2, "exit_beside_mpi4py", how, check=False)
    assert "rank 0 has not followed within 5 s" in result.stderr


def test_a_rank_that_has_finished_beside_mpi4py_lets_the_others_go_on(job):
    assert job(2, "exit_beside_mpi4py", "success").said == [["2.0"]] * 2


def test_a_call_that_torch_refuses_counts_once(job):
    pytest.importorskip("torch")
    for said in job(2, "in_torch").said:
        assert said[1] == "2.0"
        assert "the ranks are out of step" in said[3]


def test_steps_are_not_mixed_with_the_check_off(job):
    waiting, failing = job(2, "unchecked", check=False).said
    assert waiting == ["2.0"]
    assert failing[2].startswith(f"{FAILED}rank 0 did not come")


def test_large_counts_go_in_pieces_through_a_plugin_that_outlives_its_file(job, stage, tmp_path):
    shutil.copy(stage.parent / "tests/plugins/mpi/narrow_mpi.so", tmp_path)
    assert job(3, "narrow", tmp_path).said == [["True"]] * 3


@pytest.mark.usefixtures("mpirun")
def test_a_lone_process_loads_no_mpi_and_loading_the_plugin_starts_nothing(stage):
    result = python(f"""if True:
        import os, mpi4py, opdock, opdock.dist
        assert opdock.dist.world_size() == 1
        assert "libmpi" not in open("/proc/self/maps").read()
        threads = os.listdir("/proc/self/task")
        opdock.load({str(stage / "lib/opdock/communicators/mpi.so")!r})
        mpi4py.rc.initialize = False
        from mpi4py import MPI
        assert not MPI.Is_initialized() and os.listdir("/proc/self/task") == threads
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_one_of_several_processes_is_never_taken_for_a_world_of_one(stage, tmp_path):
    (tmp_path / "lib/opdock").mkdir(parents=True)
    (tmp_path / "lib/opdock/bundled").symlink_to(stage / "lib/opdock/bundled")
    library = shutil.copy(stage / "lib/libopdock.so", tmp_path / "lib")
    code = f"""if True:
        from ctypes import CDLL, byref, c_char_p, c_void_p
        opdock, runtime = CDLL({library!r}), c_void_p()
        opdock.opdock_world_join.restype = c_void_p
        opdock.opdock_error_message.restype = c_char_p
        opdock.opdock_runtime_create(None, byref(runtime))
        error = opdock.opdock_world_join(runtime, None)
        print(error and opdock.opdock_error_message(c_void_p(error)))
    """
    assert python(code).stdout == "None\n"
    assert "the other ranks needs opdock's MPI" in python(code, OMPI_COMM_WORLD_SIZE="2").stdout


@pytest.mark.parametrize(
    ("name", "value"),
    [("OPDOCK_COLLECTIVE_TIMEOUT", value) for value in ("10s", "0", "nan")]
    + [("OPDOCK_COLLECTIVE_CHECK", "yes")],
)
def test_a_bad_setting_in_the_environment_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(opdock.Error, match=f'{name} is "{value}", but must be'):
        dist.init(runtime=opdock.Runtime(isolated=True))


@pytest.mark.parametrize("keywords", [{"comm": 0}, {"timeout": 0}, {"timeout": "1"}, {"check": []}])
def test_a_bad_argument_of_init_is_named(keywords):
    with pytest.raises(opdock.Error, match=f"^init: {next(iter(keywords))} must be"):
        dist.init(**keywords)
