"""Small random fleets, and a simulator that follows the model's words one car at a time."""

import math
from itertools import product

import numpy as np
import pandas as pd

ZONES = ["007", "NA", "Umeå <b>"]
PERIODS = [(0, 7), (7, 12), (12, 24)]


def fleet_tables(seed, cars=(6, 0, 9), empty_trips=False):
    """Trips both shorter and longer than the patience, whose times change between periods."""
    rng = np.random.default_rng(seed)
    rows = [(*span, *pair) for span in PERIODS for pair in product(ZONES, ZONES)]
    demand = pd.DataFrame(rows, columns=["from_minute", "to_minute", "origin", "destination"])
    demand["rate"] = (rng.exponential(0.6, len(rows)) * (rng.random(len(rows)) < 0.7)).round(2)
    demand["minutes"] = rng.uniform(0, 9, len(rows)).round(1)
    demand["fare"] = rng.uniform(2, 20, len(rows)).round(1)
    demand.loc[1, "minutes"] = 9
    if empty_trips:
        demand["empty_minutes"] = rng.uniform(0, 12, len(rows)).round(1)
        demand["empty_trip_cost"] = rng.uniform(0, 3, len(rows)).round(1)
    return {"demand": demand, "fleet": pd.DataFrame({"zone": ZONES, "cars": cars})}


class Cars:
    """A list of cars, each [destination, minutes to go, has had its action]."""

    def __init__(self, tables, patience, empty_cost=0.0, fares=False):
        self.patience, self.empty_cost, self.fares = patience, empty_cost, fares
        self.cars = [
            [zone, 0, False] for zone, n in enumerate(tables["fleet"].cars) for _ in range(n)
        ]
        self.rows = {
            (minute, ZONES.index(row.origin), ZONES.index(row.destination)): row
            for row in tables["demand"].itertuples()
            for minute in range(row.from_minute, row.to_minute)
        }
        self.minute, self.horizon = 0, tables["demand"].to_minute.max()

    def trip(self, minute, origin, destination):
        return max(
            math.ceil(self.rows[min(minute, self.horizon - 1), origin, destination].minutes), 1
        )

    def available(self, origin):
        return [
            car for car in self.cars if car[0] == origin and car[1] <= self.patience and not car[2]
        ]

    def act(self, origin, destination, waiting):
        car = min(self.available(origin), key=lambda car: car[1])
        car[2] = True
        if waiting[origin, destination]:
            waiting[origin, destination] -= 1
            car[:2] = destination, car[1] + self.trip(self.minute + car[1], origin, destination)
            return self.rows[self.minute, origin, destination].fare if self.fares else 1
        if car[1] == 0 and destination != origin:
            row = self.rows[self.minute, origin, destination]
            car[:2] = destination, max(math.ceil(getattr(row, "empty_minutes", row.minutes)), 1)
            return -self.empty_cost * car[1] - self.fares * getattr(row, "empty_trip_cost", 0)
        return 0

    def tick(self):
        self.minute += 1
        self.cars = [[zone, max(to_go - 1, 0), False] for zone, to_go, _ in self.cars]

    def counts(self, slots):
        counts = np.zeros((slots, len(ZONES)), int)
        for zone, to_go, _ in self.cars:
            counts[to_go, zone] += 1
        return counts


def all_cars(state):
    """By minutes to go and zone, on the axes after any of minutes."""
    cars = np.array(state.busy)
    near = (
        *[slice(None)] * np.ndim(state.minute),
        slice(state.available.shape[np.ndim(state.minute)]),
    )
    cars[near] += np.asarray(state.available + state.resting)
    return cars
