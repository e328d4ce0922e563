"""The grid model with all of docs/behaviour.md, straight from the tables. It shares no code with ours."""

import math
import operator
import re
from collections import Counter, defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from tests.reference import Reference, minutes_of, records
from tests.regions import awkward_tables, continuous_tables

SIGNS = {">=": operator.ge, "<": operator.lt, "=": operator.eq}
LINEAR = ("persons", "purposes", "repeat", "lengths", "optional", "zones")


class State(NamedTuple):
    t: int
    zone: str
    activity: str
    length: int  # of the stay so far
    least: int
    mode: str  # blank in the morning
    h: int


class PersonReference(Reference):
    """One person in one latent class."""

    def __init__(self, tables, person, latent="", **model):
        super().__init__(tables, **model)
        self.person, self.own, self.latent = person, self.persons[person], latent
        self.segment, self.items = self.own["segment"], self.agenda[person]
        self.nest = {
            row["mode"]: row.get("nest") or row["mode"] for row in records(tables, "modes")
        }
        self.morning, self.purpose = State(0, self.own["home_zone"], "home", 0, 0, "", 0), None
        self.choices, self.counts = cache(self.choices), cache(self.counts)
        self.activity_utility = cache(self.activity_utility)

    def beta(self, name, segment):
        rows = [row for row in self.parameters if row["parameter"] == name]
        rows = [row for row in rows if row.get("class", "") in ("", self.latent)]
        return sum(float(row["value"]) for row in rows if row["segment"] in ("", segment))

    def factor(self, text):
        column, *condition = text.split() or [None]
        if condition:
            return SIGNS[condition[0]](self.own[column], float(condition[1]))
        return self.own[column] if column else 1

    def own_terms(self, part, owner, segment, variables):
        return sum(
            self.beta(term["parameter"], segment)
            * float(variables.get(term["variable"], 0))
            * self.factor(term["person"])
            for term in self.terms
            if (term["part"], term["applies_to"]) == (part, owner)
            and term["purpose"] in ("", self.purpose)
        )

    def length_curve(self, activity, minutes):
        found = {
            re.fullmatch(activity + r"\.length\.m(\d+)", p["parameter"]) for p in self.parameters
        }
        knots = sorted({(int(m[1]), self.beta(m[0], self.segment)) for m in found if m})
        return np.interp(minutes, *zip(*knots, strict=True)) if knots else 0

    def skips(self, items):
        if not all(item.get("optional") for item in items):
            return -math.inf
        return sum(self.beta(f"{item['activity']}.skip", self.segment) for item in items)

    def starts(self, state, zone, s):
        """(activity, on_agenda, minimum steps, utility, items passed) of each allowed start."""
        for name, listed, n, size, _ in self.purposes(
            self.person, state.activity == "home", 99, zone, s
        ):
            yield name, listed, n, self.start_utility(name, zone, s, size), state.h
        seen = set()
        for h, item in list(enumerate(self.items))[state.h :]:
            name = item["activity"]
            size = item["zone"] == zone if item["zone"] else self.zones[zone][f"size_{name}"]
            if size > 0 and s in self.allowed_starts(item) and name not in seen:
                seen.add(name)
                delay = 0
                if item["preferred_start"]:
                    delay = s * self.delta - self.since_start(minutes_of(item["preferred_start"]))
                utility = self.start_utility(
                    name, zone, s, size, early=max(-delay, 0), late=max(delay, 0)
                )
                yield (
                    name,
                    1,
                    self.to_steps(item["minutes"]),
                    utility + self.skips(self.items[state.h : h]),
                    h + 1,
                )

    def start_utility(self, name, zone, s, size, **schedule):
        utility = self.beta(f"{name}.constant", self.segment) + self.beta(
            f"{name}.size", self.segment
        ) * math.log(size)
        return utility + self.activity_utility("start", name, zone, s, self.segment, **schedule)

    def earned(self, name, zone, steps):
        return (
            self.delta
            / 60
            * sum(self.activity_utility("rate", name, zone, t, self.segment) for t in steps)
        )

    def options(self, state):
        """(None or (mode, destination, activity, on_agenda), utility, next state)"""
        t, zone, activity, length, least, mode, h = state
        growth = self.beta(f"{activity}.duration", self.segment) * min(length - least, self.cap)
        yield (
            None,
            self.earned(activity, zone, [t]) + growth * (self.delta / 60) ** 2,
            state._replace(t=t + 1, length=length + 1),
        )
        ending = self.length_curve(activity, length * self.delta) if mode else 0
        for skim, s in self.trips(
            self.person, (t, zone, activity, 0, 0, self.vehicle.get(mode), h)
        ):
            by, to = skim["mode"], skim["destination"]
            again = self.beta(f"{by}.repeat", self.segment) * (by == mode and activity != "home")
            for name, listed, n, utility, passed in self.starts(state, to, s):
                if s + n <= self.steps:
                    self.purpose = name
                    trip, self.purpose = self.trip_utility(skim, self.segment), None
                    utility += ending + again + trip + self.earned(name, to, range(s, s + n))
                    yield (by, to, name, listed), utility, State(s + n, to, name, n, n, by, passed)

    def choices(self, state):
        """V(state), and each action's log-probability and next state."""
        if state.t == self.steps:
            return (
                self.skips(self.items[state.h :]) if state.activity == "home" else -math.inf
            ), {}
        tree, found = defaultdict(lambda: defaultdict(dict)), {}
        for action, utility, after in self.options(state):
            if (value := utility + self.choices(after)[0]) > -math.inf:
                branch = action and (self.nest[action[0]], action[1])
                tree[branch][action and action[0]][action] = value, after
        total = -math.inf
        for branch, modes in tree.items():
            scale = (branch and self.beta(f"{branch[0]}.scale", self.segment)) or 1
            logs = {
                mode: np.logaddexp.reduce([v for v, _ in own.values()])
                for mode, own in modes.items()
            }
            inclusive = np.logaddexp.reduce([own / scale for own in logs.values()])
            total = np.logaddexp(total, scale * inclusive)
            for mode, own in modes.items():
                upper = scale * inclusive + logs[mode] / scale - inclusive
                found |= {
                    action: (upper + v - logs[mode], after) for action, (v, after) in own.items()
                }
        return total, {action: (log - total, after) for action, (log, after) in found.items()}

    def counts(self, state):
        """The expected trips from a state on, by mode and activity."""
        total = Counter()
        for action, (log, after) in self.choices(state)[1].items():
            total.update({key: math.exp(log) * own for key, own in self.counts(after).items()})
            total.update({(action[0], action[2]): math.exp(log)} if action else {})
        return total

    def log_probabilities(self, trips):
        """For each trip and then the day's end: that of the decisions since the last arrival."""
        state, logs = self.morning, [0]
        leaving = {(minutes_of(trip["depart"]) - self.start) // self.delta: trip for trip in trips}
        while state.t < self.steps:
            trip = leaving.pop(state.t, None)
            action = trip and (
                trip["mode"],
                trip["destination"],
                trip["activity"],
                trip["on_agenda"],
            )
            log, state = self.choices(state)[1][action]
            logs[-1] += log
            logs += [0] * bool(trip)
        assert not leaving
        return np.array(logs)


def references(tables, person, **model):
    """A person's reference in each latent class, with their share in it."""
    names = sorted(set(tables["parameters"]["class"]) - {""}) or [""]
    classes = [PersonReference(tables, person, name, **model) for name in names]
    weight = np.exp([own.own_terms("class", own.latent, own.segment, {"1": 1}) for own in classes])
    return list(zip(classes, weight / weight.sum(), strict=True))


def behaviour_tables(seed, features, continuous=False, persons=12):
    """An awkward region with these behaviours. Its shapes are the same for every seed."""
    tables = continuous_tables(seed) if continuous else awkward_tables(seed, persons=persons)
    random, people, agenda = np.random.default_rng(seed), tables["persons"], tables["agenda"]
    people["age"] = random.integers(10, 90, len(people))
    people["income"] = random.uniform(0.5, 2, len(people)).round(2)
    people["female"] = np.arange(len(people)) // 2 % 2
    terms, spread, rows = [], {}, []
    if "persons" in features:
        terms += [
            ("old_walk", "trip", "walk", "1", "age >= 65", ""),
            ("rich_drive", "trip", "drive", "1", "income", ""),
            ("young_club", "start", "club", "1", "age < 30", ""),
            ("rich_home", "start", "home", "1", "income", ""),
            ("rich_shop", "rate", "shop", "1", "income", ""),
            ("old_home", "rate", "home", "1", "age >= 65", ""),
            ("rich_work", "rate", "work", "1", "income", ""),
            ("female_cost", "trip", "bus", "cost", "female", ""),
            ("female_dense", "start", "shop", "density", "female", ""),
            ("old_late", "start", "work", "late", "age >= 65", ""),
        ]
    if "purposes" in features:
        terms += [
            ("shop_transfers", "trip", "bus", "transfers", "", "shop"),
            ("shop_transfers", "trip", "walk", "transfers", "", "shop"),
            ("work_drive", "trip", "drive", "1", "", "work"),
            ("home_bike", "trip", "bike", "cost", "female = 1", "home"),
        ]
    if "classes" in features:
        terms += [
            ("member", "class", "b", "1", "", ""),
            ("rich_member", "class", "b", "1", "income", ""),
        ]
        rows += [
            ("walk.constant", "", "b", 1.5),
            ("shop.constant", "", "b", -1),
            ("cost", "", "a", -0.2),
        ]
    spread |= {name: 0.003 if name == "old_late" else 0.3 for name, *_ in terms}
    if "repeat" in features:
        spread |= {"bus.repeat": 1, "carpool.repeat": 1, "bike.repeat": 1}
    if "lengths" in features:
        knots = {"home": (60, 400), "shop": (0, 45, 300), "work": (100, 500, 800)}
        spread |= {f"{name}.length.m{m}": 0.7 for name in knots for m in knots[name]}
    if "optional" in features:
        agenda = agenda.assign(optional=(random.uniform(size=len(agenda)) < 0.6) * 1)
        # These visits may fit several items.
        extra = [("p0", "shop", "NA", "06:00", latest, 100, "", 1) for latest in ("14:00", "22:00")]
        agenda = pd.concat([agenda, pd.DataFrame(extra, columns=agenda.columns)], ignore_index=True)
        agenda.loc[agenda.person == "p2", "optional"] = 1
        agenda.loc[0, "optional"] = 1
        spread |= {"work.skip": 1, "shop.skip": 1}
    if "zones" in features:
        agenda = agenda.assign(zone=agenda.zone.mask(np.arange(len(agenda)) % 3 == 0, ""))
        tables["zones"]["size_work"] = [3, 0, 7]
        tables["zones"].loc[0, "size_shop"] = 2
        spread["work.size"] = 0.5
    if "nests" in features:
        tables["modes"]["nest"] = ["slow", "auto", "slow", "auto", ""]
        rows += [
            ("slow.scale", "", "", 0.4),
            ("auto.scale", "", "", 0.7),
            ("slow.scale", "rich", "", 0.2),
        ]
    rows += [(name, "", "", random.normal(0, scale)) for name, scale in spread.items()]
    rows = pd.DataFrame(rows, columns=["parameter", "segment", "class", "value"])
    terms = pd.DataFrame(terms, columns=[*tables["terms"].columns, "person", "purpose"])
    added = {"parameters": rows, "terms": terms}
    joined = {
        name: pd.concat([tables[name], own], ignore_index=True).fillna("")
        for name, own in added.items()
    }
    return tables | joined | {"agenda": agenda}
