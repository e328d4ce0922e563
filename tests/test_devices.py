"""The same results on several devices and hosts, and kernels that lower for accelerators."""

import os
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import ddcm_jax as ddcm
from ddcm_jax.running.packing import unpack
from tests.regions import ROOT, awkward_tables, write_tables
from tests.workloads import WORKLOADS

pytestmark = pytest.mark.usefixtures("quick_compilation")
ENVIRONMENT = {
    "PYTHONPATH": str(ROOT),
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    "JAX_PLATFORMS": "cpu",
}
# The processes talk over loopback, in a network namespace that has nothing else.
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c"]
needs_namespaces = pytest.mark.skipif(
    not shutil.which("unshare")
    or subprocess.run([*ISOLATED, "ip link"], capture_output=True).returncode,
    reason="this system gives no network namespace",
)


def on_two_hosts(command, folder, devices):
    """`command` is given each host's index."""
    first, second = (shlex.join([sys.executable, "-m", *command(index)]) for index in (0, 1))
    script = f"ip link set lo up && {{ {second} & {first}; status=$?; wait $! && exit $status; }}"
    environment = os.environ | ENVIRONMENT | {"JAX_NUM_CPU_DEVICES": str(devices)}
    return subprocess.run(
        [*ISOLATED, script],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    done = on_two_hosts(lambda n: ["tests.workloads", ".", ",".join(WORKLOADS), str(n)], folder, 2)
    assert done.returncode == 0, done.stderr
    return [unpack((folder / f"{index}-of-4").read_bytes()) for index in (0, 1)]


@needs_namespaces
@pytest.mark.parametrize("name", WORKLOADS)
def test_two_hosts_of_two_devices_agree_with_one_device(hosts, name):
    for first, second, alone in zip(hosts[0][name], hosts[1][name], WORKLOADS[name](), strict=True):
        np.testing.assert_array_equal(first, second)
        np.testing.assert_allclose(first, alone, rtol=1e-4, atol=1e-4)


@needs_namespaces
def test_the_command_on_two_hosts_writes_once(tmp_path):
    write_tables(tables := awkward_tables(2, persons=128), tmp_path / "city")
    settings = ["region=city", "model.step_minutes=120", "model.duration_cap_minutes=250"]
    settings += ["days=30", "batch_size=8", "hosts.coordinator=127.0.0.1:7531", "hosts.count=2"]
    done = on_two_hosts(
        lambda n: ["ddcm_jax", *settings, f"hosts.index={n}", f"hydra.run.dir={n}"], tmp_path, 1
    )
    assert done.returncode == 0, done.stderr
    assert "on 2 × cpu" in done.stdout
    assert not list((tmp_path / "1").iterdir())
    alone = ddcm.simulate(
        ddcm.load_region(tables, step_minutes=120, duration_cap_minutes=250), days=30, batch_size=8
    )
    assert list(pd.read_csv(tmp_path / "0/trips.csv").depart) == list(alone.trips.depart)
