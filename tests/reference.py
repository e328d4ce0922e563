"""The model of docs/model.md, written straight from a region's tables. It shares no code with ours."""

import math
import re
from functools import cache

import numpy as np


def minutes_of(text):
    hours, minutes, *seconds = map(int, text.split(":"))
    return 60 * hours + minutes + sum(own / 60 for own in seconds)


def records(tables, name):
    return tables[name].astype(object).to_dict("records") if name in tables else []


class Reference:
    """States are (t, zone, activity, on_agenda, τ, vehicle, h)."""

    def __init__(
        self, tables, step_minutes=15, day_start="03:00", duration_cap_minutes=105, discount=1
    ):
        self.delta, self.start, self.discount = step_minutes, minutes_of(day_start), discount
        self.steps, self.cap = 1440 // step_minutes, duration_cap_minutes // step_minutes
        self.zones = {row["zone"]: row for row in records(tables, "zones")}
        self.vehicle = {row["mode"]: row["vehicle"] for row in records(tables, "modes")}
        self.free = {row["activity"]: row for row in records(tables, "activities")}
        self.persons = {row["person"]: row for row in records(tables, "persons")}
        self.parameters, self.terms = records(tables, "parameters"), records(tables, "terms")
        self.zone_times = records(tables, "zone_times")
        self.agenda, self.skims = {person: [] for person in self.persons}, {}
        for row in records(tables, "agenda"):
            self.agenda[row["person"]].append(row)
        for row in records(tables, "skims"):
            self.skims.setdefault((row["period"], row["origin"]), []).append(row)
        self.periods = {period for period, _ in self.skims}
        self.value, self.curve, self.beta = cache(self.value), cache(self.curve), cache(self.beta)

    def to_steps(self, minutes):
        return max(1, math.ceil(float(minutes) / self.delta))

    def since_start(self, minutes):
        return minutes - self.start + (1440 if minutes < self.start else 0)

    def age(self, period, t):
        return (self.start + t * self.delta - minutes_of(period)) % 1440

    def beta(self, name, segment):
        rows = [row for row in self.parameters if row["parameter"] == name]
        return sum(float(row["value"]) for row in rows if row["segment"] in ("", segment))

    def curve(self, name, segment, t):
        knots = sorted(
            (self.since_start(60 * int(m[1]) + int(m[2])), self.beta(m[0], segment))
            for m in {
                re.fullmatch(name + r"\.h(\d\d)(\d\d)", p["parameter"]) for p in self.parameters
            }
            if m
        )
        return np.interp(t * self.delta, *zip(*knots, strict=True)) if knots else 0

    def own_terms(self, part, owner, segment, variables):
        return sum(
            self.beta(term["parameter"], segment) * float(variables.get(term["variable"], 0))
            for term in self.terms
            if (term["part"], term["applies_to"]) == (part, owner)
        )

    def activity_utility(self, part, activity, zone, t, segment, **schedule):
        rows = [r for r in self.zone_times if (r["zone"], r["activity"]) == (zone, activity)]
        now = min(rows, key=lambda row: self.age(row["period"], t), default={})
        variables = {"1": 1, **self.zones[zone], **now, **schedule}
        own = self.own_terms(part, activity, segment, variables)
        return self.curve(f"{activity}.{part}", segment, t) + own

    def trip_utility(self, skim, segment):
        mode = skim["mode"]
        variables = {"1": 1, **self.zones[skim["destination"]], **skim}
        return (
            self.beta(f"{mode}.constant", segment)
            + self.beta(f"{mode}.minutes", segment) * float(skim["minutes"])
            + self.beta(f"{mode}.wait", segment) * float(skim["wait"])
            + self.beta("cost", segment) * float(skim["cost"])
            + self.beta(f"{mode}.same_zone", segment) * (skim["origin"] == skim["destination"])
            + self.own_terms("trip", mode, segment, variables)
        )

    def is_open(self, activity, t):
        if not activity["opens"]:
            return True
        opens, closes = minutes_of(activity["opens"]), minutes_of(activity["closes"])
        clock = (self.start + t * self.delta) % 1440
        closes += 1440 if closes <= opens else 0
        return any(opens <= clock + shift < closes for shift in (0, 1440))

    def allowed_starts(self, item):
        earliest = self.since_start(minutes_of(item["earliest_start"]))
        latest = self.since_start(minutes_of(item["latest_start"])) or 1440
        inside = [t for t in range(self.steps) if earliest <= t * self.delta <= latest]
        return inside or [max(t for t in range(self.steps) if t * self.delta < earliest)]

    def purposes(self, person, from_home, h, zone, s):
        """(activity, on_agenda, minimum steps, size, schedule variables) of each allowed start."""
        if not from_home and zone == self.persons[person]["home_zone"]:
            yield "home", 0, 1, 1, {}
        for name, activity in self.free.items():
            size = float(self.zones[zone][f"size_{name}"])
            if size > 0 and self.is_open(activity, s):
                yield name, 0, self.to_steps(activity["min_minutes"]), size, {}
        for item in self.agenda[person][h : h + 1]:
            if item["zone"] == zone and s in self.allowed_starts(item):
                delay = 0
                if item.get("preferred_start"):
                    delay = s * self.delta - self.since_start(minutes_of(item["preferred_start"]))
                schedule = {"early": max(-delay, 0), "late": max(delay, 0)}
                yield item["activity"], 1, self.to_steps(item["minutes"]), 1, schedule

    def trips(self, person, state):
        """(skim row, arrival step) of each trip that the rules allow."""
        t, zone, activity, _, _, vehicle, _ = state
        period = min(self.periods, key=lambda period: self.age(period, t))
        for skim in self.skims.get((period, zone), []):
            needed = self.vehicle[skim["mode"]]
            owned = not needed or int(self.persons[person][f"has_{needed}"])
            if owned if activity == "home" else needed == vehicle:
                yield skim, t + self.to_steps(skim["minutes"])

    def actions(self, person, state):
        """(utility, next state, the mode of a trip or None)"""
        t, zone, activity, on_agenda, extra, vehicle, h = state
        segment, hours = self.persons[person]["segment"], self.delta / 60
        rate = self.activity_utility("rate", activity, zone, t, segment)
        stay = hours * (rate + self.beta(f"{activity}.duration", segment) * extra * hours)
        yield stay, (t + 1, zone, activity, on_agenda, min(extra + 1, self.cap), vehicle, h), None
        for skim, s in self.trips(person, state):
            to = skim["destination"]
            for name, listed, n, size, schedule in self.purposes(
                person, activity == "home", h, to, s
            ):
                if s + n <= self.steps:
                    utility = self.trip_utility(skim, segment) + self.beta(
                        f"{name}.constant", segment
                    )
                    utility += self.activity_utility("start", name, to, s, segment, **schedule)
                    utility += self.beta(f"{name}.size", segment) * math.log(size)
                    for k in range(s, s + n):
                        utility += hours * self.activity_utility("rate", name, to, k, segment)
                    yield (
                        utility,
                        (s + n, to, name, listed, 0, self.vehicle[skim["mode"]], h + listed),
                        skim["mode"],
                    )

    def value(self, person, state):
        """V(state), and the expected number of trips from there."""
        if state[0] == self.steps:
            complete = state[2] == "home" and state[6] == len(self.agenda[person])
            return (0 if complete else -math.inf), 0
        logits, trips = [], []
        for utility, after, mode in self.actions(person, state):
            value, later_trips = self.value(person, after)
            logits.append(utility + self.discount * value)
            trips.append((mode is not None) + later_trips)
        value = np.logaddexp.reduce(logits)
        return value, (np.exp(np.array(logits) - value) @ trips if value > -math.inf else 0)

    def solve(self):
        """Each person's logsum and expected trips."""
        starts = {p: (0, row["home_zone"], "home", 0, 0, "", 0) for p, row in self.persons.items()}
        return np.array([self.value(person, start) for person, start in starts.items()]).T

    def check_day(self, person, trips):
        """Assert that these rows of trips.csv are one day that obeys every rule."""
        state, tour, ends = (0, self.persons[person]["home_zone"], "home", 0, 0, "", 0), 0, None

        def step_of(text):
            step, remainder = divmod(minutes_of(text) - self.start, self.delta)
            assert remainder == 0
            return step

        for trip in trips:
            ready, zone, activity, *_, h = state
            depart, tour = step_of(trip["depart"]), tour + (activity == "home")
            assert depart >= ready
            assert ends in (None, depart)
            assert (trip["origin"], trip["tour"]) == (zone, tour)
            ((skim, s),) = (
                (skim, s)
                for skim, s in self.trips(person, (depart, *state[1:]))
                if (skim["mode"], skim["destination"]) == (trip["mode"], trip["destination"])
            )
            assert step_of(trip["activity_start"]) == s
            assert math.isclose(trip["minutes"], float(skim["minutes"]), rel_tol=1e-6)
            assert math.isclose(trip["cost"], float(skim["cost"]), rel_tol=1e-6)
            name, listed, to = trip["activity"], trip["on_agenda"], trip["destination"]
            options = self.purposes(person, activity == "home", h, to, s)
            (n,) = (option[2] for option in options if option[:2] == (name, listed))
            state = (s + n, to, name, listed, 0, self.vehicle[trip["mode"]], h + listed)
            ends = step_of(trip["activity_end"])
        assert state[0] <= self.steps
        assert ends in (None, self.steps)
        assert (state[2], state[6]) == ("home", len(self.agenda[person]))

    def log_probability(self, person, trips):
        """Of one day, as the sum of its actions' log-probabilities."""
        state, total = (0, self.persons[person]["home_zone"], "home", 0, 0, "", 0), 0
        leaving = {(minutes_of(trip["depart"]) - self.start) // self.delta: trip for trip in trips}
        while state[0] < self.steps:
            trip = leaving.get(state[0])
            wanted = trip and (
                trip["mode"],
                trip["destination"],
                trip["activity"],
                trip["on_agenda"],
            )
            ((utility, after),) = (
                (utility, after)
                for utility, after, mode in self.actions(person, state)
                if (mode and (mode, *after[1:4])) == wanted
            )
            total += utility + self.discount * self.value(person, after)[0]
            total -= self.value(person, state)[0]
            state = after
        return total
