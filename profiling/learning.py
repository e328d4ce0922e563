"""Learning against solving exactly: time and error of each, in the same run."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import ddcm_jax as ddcm
from ddcm_jax.training.presets import LEARNERS
from ddcm_jax.training.presets.day import Shared
from profiling.measure import Row, median_seconds, report

REGIONS = ["report14", "city144", "city1240"]
TARGET_SCORES = {"td": 0.92, "td_post": 0.95, "fqi": 0.95, "neural": 0.99, "ppo_day": 0.95}
TARGET_UP_TO_ZONES = 100
MAX_GROWTH = 1.25  # of the network's seconds per person and zone, from one region to a larger


def seconds_each(region: ddcm.Region, checkpoint: ddcm.Checkpoint | None) -> float:
    ddcm.simulate(region, checkpoint=checkpoint)
    seconds = median_seconds(lambda: ddcm.simulate(region, checkpoint=checkpoint).trips)
    return seconds / len(region.person_ids)


def rows(options: argparse.Namespace) -> Iterator[Row]:
    per_zone = float("inf")
    for name in options.regions:
        region, label = ddcm.load_region(name, step_minutes=15), Path(name).name
        zones, crowd = len(region.zones), region.sample_persons(options.simulated)
        exact = seconds_each(crowd, None)
        for learner in options.learners:
            shared, faults = issubclass(LEARNERS[learner], Shared), []
            pool = region if shared else region.sample_persons(options.evaluated)
            budget = {"episodes": LEARNERS[learner].default_episodes, "seconds": options.seconds}
            training = ddcm.train(pool, learner, evaluated_persons=options.evaluated, **budget)
            metrics = training.metrics
            once = metrics["train_seconds"] if shared else 0
            each = seconds_each(crowd if shared else pool, training.checkpoint)
            each += 0 if shared else metrics["train_seconds"] / metrics["trained_persons"]
            if zones <= TARGET_UP_TO_ZONES and metrics["score"] < TARGET_SCORES[learner]:
                faults.append(f"{learner} on {label}: a score under {TARGET_SCORES[learner]}")
            if learner == "neural":
                if each / zones > MAX_GROWTH * per_zone:
                    faults.append(f"{learner} on {label}: the cost grows faster than the zones")
                per_zone = each / zones
            row = {
                "region": label,
                "learner": learner,
                "episodes": f"{metrics['episodes']:,}",
                "score": f"{metrics['score']:.3f}",
                "kl": f"{metrics['kl']:.3f}",
                "trips error": f"{metrics['trips_error']:.1%}",
                "mode share error": f"{metrics['mode_share_error']:.1%}",
                "s, once": f"{once:.0f}",
                "ms/person": f"{1000 * each:,.2f}",
                "exact ms/person": f"{1000 * exact:,.2f}",
                "pays from": f"{once / (exact - each):,.0f} persons" if each < exact else "never",
            }
            yield row, faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("regions", nargs="*", default=REGIONS, help="from the smallest up")
    parser.add_argument(
        "--learners", nargs="+", default=["td_post", "neural"], choices=TARGET_SCORES
    )
    parser.add_argument("--seconds", type=float, default=240, help="the most for one training")
    parser.add_argument("--evaluated", type=int, default=16, help="persons")
    parser.add_argument("--simulated", type=int, default=512, help="persons")
    report(rows(parser.parse_args()))


if __name__ == "__main__":
    main()
