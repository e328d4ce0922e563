"""The shipped sweeps and launchers."""

import json

import pytest

from ddcm_jax.cli.entry import CONF
from ddcm_jax.cli.launching import own_gpus, worker_number
from ddcm_jax.cli.main import report
from tests.command import run_installed
from tests.compiling import slow
from tests.fleets import fleet_tables
from tests.regions import write_tables


@pytest.mark.parametrize("launcher", [("gpus", "gpus=2"), slow(("submitit_local",))])
def test_a_launcher_runs_jobs_and_reports_the_one_that_fails(tmp_path, launcher):
    write_tables(fleet_tables(0), tmp_path / "taxis")
    done = run_installed(
        tmp_path,
        *("-m", "task=dispatch", "fleet=taxis", "days=8,0", "evaluate.upper_bound=false"),
        *("hydra.sweep.dir=out", f"hydra/launcher={launcher[0]}", *launcher[1:]),
        JAX_DISABLE_MOST_OPTIMIZATIONS="1",
    )
    assert done.returncode == 1
    assert "job 1 has no results: days: it should be greater" in done.stderr, done.stderr
    assert json.loads((tmp_path / "out/0/metrics.json").read_text())["days"] == 8


SWEEPS = sorted(file.stem for file in CONF.glob("experiment/*.yaml"))
# For each shipped sweep: its jobs with one seed, and what makes them short.
SHORT = {
    "day_learners": (8, "persons=2 train.iterations=1 evaluate.persons=0 model.step_minutes=120"),
    "day_parameters": (9, "persons=4 model.step_minutes=120"),
    "fleet_ppo": (6, "fleet=taxis train.iterations=1 days=2 evaluate.upper_bound=false"),
    "fleet_robustness": (20, "fleet=taxis days=1"),
    "fleet_sizes": (12, "fleet=taxis days=2 evaluate.upper_bound=false"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SWEEPS)
def test_every_job_of_a_shipped_sweep_runs(ddcm, tmp_path, name):
    write_tables(fleet_tables(0), tmp_path / "taxis")
    jobs, settings = SHORT[name]
    done = ddcm(f"experiment={name}", *settings.split(), "seed=0", "hydra.run.dir=out")
    assert done.returncode == 0, done.stderr
    assert len({file.read_text() for file in tmp_path.glob("out/*/.hydra/config.yaml")}) == jobs


def test_the_slurm_settings_fit_the_plugin(ddcm):
    done = ddcm("hydra/launcher=slurm", "--cfg", "hydra", "--package", "hydra.launcher")
    assert "SlurmLauncher" in done.stdout
    assert "max_num_timeout: 5" in done.stdout


@pytest.mark.parametrize(
    ("local", "environment", "gpus"),
    [
        (0, {"SLURM_STEP_TASKS_PER_NODE": "1(x2)", "CUDA_VISIBLE_DEVICES": "0,1,2,3"}, None),
        (0, {"OMPI_COMM_WORLD_LOCAL_SIZE": "1"}, None),
        (
            1,
            {
                "SLURM_STEP_TASKS_PER_NODE": "4(x2),2",
                "SLURM_NODEID": "2",
                "CUDA_VISIBLE_DEVICES": "4,5,6,7",
            },
            [2, 3],
        ),
        (3, {"SLURM_STEP_TASKS_PER_NODE": "4", "CUDA_VISIBLE_DEVICES": "0"}, None),
        (3, {"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, [3]),
    ],
)
def test_a_nodes_gpus_are_all_used(local, environment, gpus):
    assert own_gpus(local, environment) == gpus


def test_a_job_that_slurm_kills_gets_one_line():
    from submitit.core.utils import UncompletedJobError

    text = "Job 7 (task: 0) with path out/.submitit/7/7_0_result.pkl\nhas not produced any output (state: OUT_OF_MEMORY)"
    line = report(UncompletedJobError(text))
    assert ("\n" in line, "OUT_OF_MEMORY. Its log is out/.submitit/7/7_0_log.err" in line) == (
        False,
        True,
    )


def test_living_workers_get_numbers_of_their_own(tmp_path):
    claim = worker_number.__wrapped__
    first, second = claim(tmp_path), claim(tmp_path)
    first[1].release()
    assert (first[0], second[0], claim(tmp_path)[0]) == (0, 1, 0)
