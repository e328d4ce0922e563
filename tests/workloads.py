"""Small runs of all that is shared between devices or resumed. It also runs as one host of several."""

import sys
from functools import cache
from pathlib import Path

import jax
import numpy as np

import ddcm_jax as ddcm
from ddcm_jax.runtime.packing import pack
from tests.fleets import fleet_tables
from tests.regions import awkward_tables
from tests.surveys import COARSE, EXACT, surveyed

QUICK = {"days": 40, "batch_size": 8, "baselines": False, "upper_bound": False}


@cache
def small_region():
    return ddcm.load_region(awkward_tables(2, persons=128), **COARSE)


@cache
def survey():
    return ddcm.load_region(surveyed(2, 20, ["walk.constant", "bus.minutes"])[0], **EXACT)


def simulate():
    result = ddcm.simulate(small_region(), days=30, batch_size=8)
    return [result.persons.logsum.to_numpy(), *result.trip_codes]


def estimate():
    result = ddcm.estimate(survey(), batch_size=4)
    return [result.parameters.value.to_numpy(), result.covariance.to_numpy()]


def neural(learner="neural"):
    result = ddcm.train(small_region(), learner, iterations=6, evaluated_persons=0)
    return [result.curves.td_error_variance.to_numpy(), *jax.tree.leaves(result.checkpoint.weights)]


def personal():
    return neural("td_post")


def learn_dispatch(seed=0):
    return ddcm.train_dispatcher(ddcm.load_fleet(fleet_tables(0)), iterations=6, seed=seed, **QUICK)


def ppo():
    result = learn_dispatch()
    figures = (result.curves.fulfilment, result.evaluation.days.matches)
    return [*map(np.asarray, figures), *jax.tree.leaves(result.checkpoint.weights)]


WORKLOADS = {work.__name__: work for work in (simulate, estimate, neural, ppo)}

if __name__ == "__main__":
    folder, names, *host = sys.argv[1:]
    if host:
        address = "127.0.0.1:7531"
        jax.distributed.initialize(address, 2, int(host[0]), coordinator_bind_address=address)
    found = {name: WORKLOADS[name]() for name in names.split(",")}
    Path(folder, f"{jax.process_index()}-of-{jax.device_count()}").write_bytes(pack(found))
