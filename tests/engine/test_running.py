"""The same results on several devices and hosts, after a break, and from one compilation."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest

import ddcm_jax as ddcm
from ddcm_jax.cli.config import Config, Hosts
from ddcm_jax.cli.launching import choose_devices
from ddcm_jax.day.exact.arithmetic import Linear
from ddcm_jax.engine.loop import Kernel
from ddcm_jax.runtime.journal import Journal
from ddcm_jax.runtime.packing import unpack
from ddcm_jax.training import driver
from tests.compiling import slow
from tests.fleets import fleet_tables
from tests.regions import ROOT, write_tables
from tests.workloads import QUICK, WORKLOADS, learn_dispatch, personal, small_region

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


def on_two_hosts(command, folder):
    """`command` is given each host's index."""
    first, second = (shlex.join([sys.executable, "-m", *command(index)]) for index in (0, 1))
    script = f"ip link set lo up && {{ {second} & {first}; status=$?; wait $! && exit $status; }}"
    environment = os.environ | ENVIRONMENT
    return subprocess.run(
        [*ISOLATED, script],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )


def assert_agree(found, name):
    for own, alone in zip(found[name], WORKLOADS[name](), strict=True):
        np.testing.assert_allclose(own, alone, rtol=1e-4, atol=1e-4)


@needs_namespaces
@pytest.mark.parametrize("names", ["simulate", slow("estimate,neural,ppo")])
@pytest.mark.slow
def test_two_hosts_agree_with_one(tmp_path, names):
    done = on_two_hosts(lambda n: ["tests.workloads", ".", names, str(n)], tmp_path)
    assert done.returncode == 0, done.stderr
    first, second = (unpack((tmp_path / f"{index}-of-2").read_bytes()) for index in (0, 1))
    jax.tree.map(np.testing.assert_array_equal, first, second)
    for name in names.split(","):
        assert_agree(first, name)


@pytest.mark.slow
def test_three_devices_agree_with_one(tmp_path):
    command = [sys.executable, "-m", "tests.workloads", tmp_path, "simulate,ppo"]
    subprocess.run(command, env=os.environ | ENVIRONMENT | {"JAX_NUM_CPU_DEVICES": "3"}, check=True)
    for name in (found := unpack((tmp_path / "0-of-3").read_bytes())):
        assert_agree(found, name)


def certificate(folder):
    """The settings for mutual TLS, with one self-signed certificate for both hosts."""
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out own.pem"
    names = ["-addext", "subjectAltName=DNS:localhost"]
    subprocess.run(
        ["openssl", *request.split(), *names], cwd=folder, check=True, capture_output=True
    )
    return ["hosts.certificate=own.pem", "hosts.key=key.pem", "hosts.authority=own.pem"]


def test_a_detected_first_host_listens_on_its_own_address_only(monkeypatch):
    slurm = {"JOB_ID": 7, "STEP_NODELIST": "node[03-04]", "NTASKS": 2, "PROCID": 0, "LOCALID": 0}
    for name, value in slurm.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *a, **k: calls.append((a[0], k)))
    choose_devices(Config(hosts=Hosts(detect=True)), ROOT)
    ((address, settings),) = calls
    assert settings["coordinator_bind_address"] == address == "node03:61447"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["README.md"], "hosts.key: mutual TLS needs all of"),
        (["README.md", "no.pem", "README.md"], "hosts.key: there is no file"),
        (3 * ["README.md"], "are not a PEM certificate"),
    ],
)
def test_unusable_certificates_are_refused_at_once(files, message):
    hosts = Hosts(False, "127.0.0.1:7531", 2, 0, *(str(ROOT / file) for file in files))
    with pytest.raises(ddcm.InputError, match=message):
        choose_devices(Config(hosts=hosts), ROOT)


@needs_namespaces
@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_the_command_on_two_hosts_writes_once(tmp_path):
    write_tables(fleet_tables(0), tmp_path / "taxis")
    settings = ["task=dispatch", "fleet=taxis", "days=40", "batch_size=8"]
    settings += ["hosts.coordinator=localhost:7531", "hosts.count=2", *certificate(tmp_path)]
    done = on_two_hosts(
        lambda n: ["ddcm_jax", *settings, f"hosts.index={n}", f"hydra.run.dir={n}"], tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert "on 2 × cpu" in done.stdout
    assert not list((tmp_path / "1").iterdir())
    alone = ddcm.dispatch(ddcm.load_fleet(fleet_tables(0)), days=40, batch_size=8)
    assert list(pd.read_csv(tmp_path / "0/day_results.csv").matches) == list(alone.days.matches)


@pytest.mark.parametrize(
    "work",
    [own if own.__name__ == "simulate" else slow(own) for own in (*WORKLOADS.values(), personal)],
)
def test_a_broken_run_resumes_to_the_same_bits(work, tmp_path, monkeypatch):
    noted, note, limit = [], Journal.note, [np.inf]

    def note_until_limit(journal, name, entry):
        note(journal, name, entry)
        noted.append(name)
        if len(noted) >= limit[0]:
            raise KeyboardInterrupt

    monkeypatch.setattr(Journal, "note", note_until_limit)
    with ddcm.resumable(tmp_path):
        unbroken = work()
    entries = len(noted)
    limit[0] = entries + entries // 3
    with pytest.raises(KeyboardInterrupt), ddcm.resumable(tmp_path):
        work()
    limit[0], noted[:] = np.inf, []
    with ddcm.resumable(tmp_path):
        jax.tree.map(np.testing.assert_array_equal, work(), unbroken)
    assert 0 < len(noted) < entries
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "change",
    [{"seed": 1}, {"days": 29}, {"region": lambda r: ddcm.set_parameters(r, {"cost": -9})}],
)
def test_progress_is_never_recalled_for_other_work(change, tmp_path):
    def logsums_and_trips(region=lambda r: r, **settings):
        result = ddcm.simulate(region(small_region()), **{"days": 30, "batch_size": 8} | settings)
        return [result.persons.logsum.to_numpy(), *result.trip_codes]

    with suppress(KeyboardInterrupt), ddcm.resumable(tmp_path):
        logsums_and_trips()
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir())
    with ddcm.resumable(tmp_path):
        found = logsums_and_trips(**change)
    jax.tree.map(np.testing.assert_array_equal, found, logsums_and_trips(**change))


@pytest.mark.slow
def test_seeds_side_by_side_learn_what_each_does_alone():
    together = learn_dispatch(seed=[5, 0])
    close = partial(np.testing.assert_allclose, atol=1e-4)
    for own, seed in zip(together, (5, 0), strict=True):
        jax.tree.map(close, own.checkpoint.weights, learn_dispatch(seed).checkpoint.weights)
    assert list(together[0].curves.fulfilment) != list(together[1].curves.fulfilment)


@pytest.mark.slow
def test_other_numbers_compile_nothing():
    def sweep(number):
        region = ddcm.set_parameters(small_region(), {"cost": -number})
        ddcm.simulate(region, days=30 + number, seed=number, batch_size=8)
        numbers = {"iterations": 2 + number, "seed": number, "step_size": 0.001 * number}
        ddcm.train(region, trace_decay=1 / number, evaluated_persons=0, **numbers)
        fleet = ddcm.load_fleet(fleet_tables(0), empty_cost=number)
        ddcm.train_dispatcher(fleet, clip=1 / number, **QUICK, **numbers)

    compiled = []

    def listen(event, seconds, **details):
        compiled.extend([details] * event.endswith("backend_compile_duration"))

    sweep(1)
    jax.monitoring.register_event_duration_secs_listener(listen)
    sweep(2)
    assert compiled == []
    jax.jit(lambda x: x + 1)(0)
    jax.monitoring.unregister_event_duration_listener(listen)
    assert len(compiled) == 1


@pytest.mark.slow
def test_the_kernels_lower_for_accelerators_without_callbacks(monkeypatch):
    traces, start = {}, Kernel.__init__

    def remember(kernel, compilers, devices, jitted, *arguments):
        dense = (Linear(own.dtype) if isinstance(own, Linear) else own for own in arguments)
        traces[jitted.__name__] = (jitted.trace(*dense), jax.config.read("jax_enable_x64"))
        start(kernel, compilers, devices, jitted, *arguments)

    def spy(module, name):
        jitted = getattr(module, name)

        def call(*arguments):
            traces[type(arguments[0]).__name__] = (jitted.trace(*arguments), False)
            return jitted(*arguments)

        monkeypatch.setattr(module, name, call)

    monkeypatch.setattr(Kernel, "__init__", remember)
    spy(driver, "_scan")
    for work in (*WORKLOADS.values(), personal):
        work()
    assert {"_solve", "sample_days", "logsum_gradient", "measure_days", "PersonalValues"} < set(
        traces
    )
    for name, (trace, x64) in traces.items():
        for platform in ("cuda", "tpu"):
            with jax.enable_x64(x64):
                text = trace.lower(lowering_platforms=(platform,)).as_text()
            assert not re.search("callback|infeed|outfeed|stablehlo.(send|recv)", text), name
