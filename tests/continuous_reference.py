"""The continuous model of docs/model.md, written straight from the tables. Times are in minutes."""

from functools import cache

import numpy as np

from tests.reference import Reference, minutes_of

SECOND, DAY, HOME_MINUTES = 1 / 60, 1440, 15
MINUTES = np.arange(DAY) + 0.5


class ContinuousReference(Reference):
    def __init__(self, tables, resolution=10):
        super().__init__(tables, step_minutes=1)
        self.resolution, self.by_minute = resolution, cache(self.by_minute)

    def by_minute(self, part, activity, zone, segment):
        """Utilities hold a mean for each step, and are linear between the steps' middles."""
        own = [self.activity_utility(part, activity, zone, t, segment) for t in MINUTES]
        means = np.reshape(own, (-1, self.resolution)).mean(axis=1)
        return np.interp(MINUTES, (np.arange(len(means)) + 0.5) * self.resolution, means)

    def stay(self, activity, zone, segment, start, end, least):
        earned = np.cumsum([0, *self.by_minute("rate", activity, zone, segment)]) / 60
        before, after = (np.interp(t, np.arange(DAY + 1), earned) for t in (start, end))
        extra = np.maximum(end - start - least, 0)
        rising = np.minimum(extra, self.cap)
        growth = (rising**2 / 2 + self.cap * (extra - rising)) / 3600
        return after - before + self.beta(f"{activity}.duration", segment) * growth

    def starts(self, person, from_home, h, zone, s, margin=0):
        """(activity, on_agenda, minimum, whether it may start at s, the utility of that)"""
        segment = self.persons[person]["segment"]

        def utility(name, size=1):
            curve = np.interp(s, MINUTES, self.by_minute("start", name, zone, segment))
            return (
                curve
                + self.beta(f"{name}.constant", segment)
                + self.beta(f"{name}.size", segment) * np.log(size)
            )

        if not from_home and zone == self.persons[person]["home_zone"]:
            yield "home", 0, HOME_MINUTES, s < DAY, lambda: utility("home")
        for name, activity in self.free.items():
            if (size := float(self.zones[zone][f"size_{name}"])) > 0:
                opens, closes = (minutes_of(activity[end]) for end in ("opens", "closes"))
                is_open = (self.start + s - opens + margin) % DAY < ((closes - opens) % DAY or DAY)
                yield (
                    name,
                    0,
                    float(activity["min_minutes"]),
                    is_open,
                    lambda n=name, x=size: utility(n, x),
                )
        for item in self.agenda[person][h : h + 1]:
            if item["zone"] == zone:
                latest = self.since_start(minutes_of(item["latest_start"])) or DAY
                earliest = min(self.since_start(minutes_of(item["earliest_start"])), latest - 15)
                delay = 0 * s
                if item.get("preferred_start"):
                    delay = s - self.since_start(minutes_of(item["preferred_start"]))
                late, early = (
                    self.own_terms("start", item["activity"], segment, {side: 1})
                    for side in ("late", "early")
                )
                schedule = late * np.maximum(delay, 0) + early * np.maximum(-delay, 0)
                inside = (s >= earliest - margin) & (s <= latest + margin)
                yield (
                    item["activity"],
                    1,
                    float(item["minutes"]),
                    inside,
                    lambda n=item["activity"], x=schedule: utility(n) + x,
                )

    def usable(self, person, skim, activity, vehicle):
        needed = self.vehicle[skim["mode"]]
        owned = not needed or int(self.persons[person][f"has_{needed}"])
        return owned if activity == "home" else needed == vehicle

    def visits(self, person, trips):
        """Assert that rows of trips.csv obey every rule to the second, and yield what they mean."""
        zone, activity, vehicle, h, ready = self.persons[person]["home_zone"], "home", "", 0, 0
        ends = [trip["depart"] for trip in trips[1:]] + ["27:00:00"]
        for trip, end in zip(trips, ends, strict=False):
            t, s = (
                minutes_of(trip[column]) - self.start for column in ("depart", "activity_start")
            )
            assert (trip["origin"], trip["activity_end"]) == (zone, end)
            assert t >= ready - 1e-9
            period = min(self.periods, key=lambda period: self.age(period, t + 1e-9))
            wanted = (trip["mode"], trip["destination"])
            (skim,) = (
                own
                for own in self.skims[period, zone]
                if (own["mode"], own["destination"]) == wanted
            )
            assert self.usable(person, skim, activity, vehicle)
            assert abs(s - t - float(skim["minutes"])) < 0.501 * SECOND
            options = self.starts(person, activity == "home", h, trip["destination"], s, 1e-9)
            (option,) = (o for o in options if o[:2] == (trip["activity"], trip["on_agenda"]))
            activity, listed, least, allowed, start_utility = option
            assert allowed
            zone = trip["destination"]
            vehicle = self.vehicle[trip["mode"]]
            h = h + listed
            ready = s + least
            yield skim, start_utility, (activity, zone), (s, minutes_of(end) - self.start, least)
        assert (activity, h) == ("home", len(self.agenda[person]))

    def check_day(self, person, trips):
        assert len([*self.visits(person, trips)]) == len(trips)

    def day_utility(self, person, trips):
        home, segment = self.persons[person]["home_zone"], self.persons[person]["segment"]
        first = minutes_of(trips[0]["depart"]) - self.start if trips else DAY
        return self.stay("home", home, segment, 0, first, 0) + sum(
            self.trip_utility(skim, segment) + start() + self.stay(*place, segment, *times)
            for skim, start, place, times in self.visits(person, trips)
        )

    def importance_sample(self, person, draws, random):
        """Each random day's exp(U) over its density, and its trips. Days in the same state go together."""
        own, items, found = self.persons[person], self.agenda[person], []
        segment, zero = own["segment"], np.zeros(draws)
        groups, trips = {("home", own["home_zone"], "", 0, 0): [np.stack([zero, zero])]}, 0
        begins = {period: self.since_start(minutes_of(period)) for period in self.periods}
        while groups:
            later = {}
            for (activity, zone, vehicle, h, least), parts in groups.items():
                start, log_weight = np.hstack(parts)
                if activity == "home" and h == len(items):
                    ends = random.random(len(start)) < 0.6
                    stayed = self.stay(activity, zone, segment, start[ends], DAY, least)
                    found.append(
                        (np.exp(log_weight[ends] + stayed) / 0.6, np.full(ends.sum(), trips))
                    )
                    start, log_weight = start[~ends], log_weight[~ends] - np.log(0.4)
                # Nobody can leave after the next item's window has closed.
                last = (
                    self.since_start(minutes_of(items[h]["latest_start"]))
                    if h < len(items)
                    else DAY
                )
                start, log_weight = (part[start + least < last] for part in (start, log_weight))
                span = last - start - least
                # Half the stays end in the span's first or last half hour, where agendas put weight.
                edge, kind = np.minimum(span, 30), random.integers(4, size=len(start))
                wait = np.where(kind < 2, edge, span) * random.random(len(start))
                t = np.where(kind == 0, last - wait, start + least + wait)
                density = (
                    0.5 / span
                    + 0.25 * (1.0 * (t - start - least <= edge) + (last - t <= edge)) / edge
                )
                log_weight += -np.log(15 * density) + self.stay(
                    activity, zone, segment, start, t, least
                )
                now = np.argmin([(t - begin) % DAY for begin in begins.values()], axis=0)
                for number, period in enumerate(begins):
                    here, options = np.flatnonzero(now == number), []
                    for skim in self.skims.get((period, zone), []) if len(here) else []:
                        if self.usable(person, skim, activity, vehicle):
                            s, to = t[here] + float(skim["minutes"]), skim["destination"]
                            for name, listed, n, allowed, utility in self.starts(
                                person, activity == "home", h, to, s
                            ):
                                state = (
                                    name,
                                    to,
                                    self.vehicle[skim["mode"]] * (name != "home"),
                                    h + listed,
                                    n,
                                )
                                weight = allowed * np.exp(
                                    self.trip_utility(skim, segment) + utility()
                                )
                                options.append(
                                    (
                                        state,
                                        s,
                                        weight,
                                        300 if listed else 3 if name == "home" else 1,
                                    )
                                )
                    if options:
                        chances = np.cumsum([weight * bias for *_, weight, bias in options], axis=0)
                        chosen = (chances < chances[-1] * random.random(len(here))).sum(axis=0)
                        for index, (state, s, _, bias) in enumerate(options):
                            if (go := (chosen == index) & (chances[-1] > 0)).any():
                                part = [
                                    s[go],
                                    log_weight[here[go]] + np.log(chances[-1, go] / bias),
                                ]
                                later.setdefault(state, []).append(np.stack(part))
            groups, trips = later, trips + 1
        return [
            np.pad(column := np.concatenate(parts), (0, draws - len(column)))
            for parts in zip(*found, strict=True)
        ]
