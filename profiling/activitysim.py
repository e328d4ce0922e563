"""Import and simulate the example regions of an unpacked `activitysim` 1.6.0 wheel."""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import ddcm_jax as ddcm
from profiling.measure import report

PERSONS, MIN_TRIPS, MAX_TRIPS, MAX_INFEASIBLE = 2000, 1.5, 5, 0.02
# Each example's folder, and what its mapping adds to the shipped one.
EXAMPLES = {
    "prototype_mtc/data": "",
    "example_estimation/data_test": "files: {skims: ../../prototype_mtc/data/skims.omx}",
    "placeholder_psrc/data": """
periods: {EA: "00:00", AM: "06:00", MD: "11:00", PM: "16:00", EV: "20:00"}
modes:
  tram: null
  rail: null
  bus: {cost: {WLK_LOC_WLK_FAR: 1}}
""",
    "placeholder_sandag/data_1": """
modes:
  tram: null
  rail: null
  bus:
    minutes: {WLK_LOC_WLK_TOTIVT: 1, WLK_LOC_WLK_WAUX: 1, constant: 6}
    wait: {WLK_LOC_WLK_IWAIT: 1, WLK_LOC_WLK_XWAIT: 1}
    cost: {WLK_LOC_WLK_FAR: 1}
""",
    "prototype_arc/data": """
kilometres: {SOV_FREE_DISTANCE: 1.609}
modes:
  car: {minutes: {SOV_FREE_TIME: 1, constant: 5}, cost: {SOV_FREE_DISTANCE: 0.18}}
  passenger: {minutes: {HOV2_FREE_TIME: 1, constant: 5}}
  walk: {minutes: {SOV_FREE_DISTANCE: 20}}
  bus:
    minutes: {WLK_ALLTRN_WLK_IVT: 1, WLK_ALLTRN_WLK_WALK: 1}
    wait: {WLK_ALLTRN_WLK_IWAIT: 1, WLK_ALLTRN_WLK_XWAIT: 1}
    cost: {constant: 2.5}
  bike: null
  ride_hail: null
  tram: null
  rail: null
activities:
  shop: {size: {retail: 1}}
  eat: {size: {N72: 1}}
  errand: {size: {service: 1}}
  leisure: {size: {N71: 1, hshld: 0.25}}
roles:
  full_time: {when: {esr: [1, 4]}, size: {emp: 1}}
  university: {when: {schg: [6, 7]}, size: {univ: 1}}
  pupil: {when: {schg: [2, 3, 4, 5]}, size: {pop: 1}}
  part_time: null
""",
}


def rows(examples: Path) -> Iterator[tuple[dict[str, str], list[str]]]:
    for folder, own in EXAMPLES.items():
        with TemporaryDirectory() as scratch:
            (mapping := Path(scratch, "mapping.yaml")).write_text(f"extends: mtc\n{own}")
            imported = ddcm.import_region(examples / folder, mapping)
        print(imported.summary, file=sys.stderr)
        region = ddcm.load_region(imported.tables, persons=PERSONS)
        metrics, name = ddcm.simulate(region).metrics, folder.split("/")[0]
        row = {"example": f"`{name}`", "zones": f"{len(region.zones)}"}
        row |= {"persons": f"{imported.metrics['persons']:,}"}
        row |= {"trips a day": f"{metrics['trips_per_person']:.2f}"}
        row |= {"infeasible": f"{metrics['infeasible'] / PERSONS:.1%}"}
        plausible = MIN_TRIPS < metrics["trips_per_person"] < MAX_TRIPS
        plausible &= metrics["infeasible"] < MAX_INFEASIBLE * PERSONS
        yield row, [] if plausible else [f"{name}: its days are not plausible"]


if __name__ == "__main__":
    report(rows(Path(sys.argv[1], "activitysim", "examples")))
