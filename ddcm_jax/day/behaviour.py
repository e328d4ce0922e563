"""Which of the optional behaviours a region uses, and the axes that the solver needs for them.

- A *class* is what the next choice remembers of a trip. It is the vehicle, or the mode itself if
  that has a `repeat` parameter or a person's factor.
- A *channel* is a class together with the purposes whose trips have the same utility. It has one
  matrix product, and its own values of arriving. The first channels, one a class, serve home.
- A *way* is a mode within a channel. The first ways are the modes.

A region that uses nothing has a class and a channel for each vehicle, and a way for each mode.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int

from ddcm_jax.core.arrays import AnyArray
from ddcm_jax.core.names import name_key
from ddcm_jax.day.persons import Persons
from ddcm_jax.day.rules import HOME, Rules
from ddcm_jax.day.types import Nest, Region, Term
from ddcm_jax.day.utility import LENGTH_KNOT, SCHEDULE_VARIABLES


def is_personal(term: Term) -> bool:
    """Whether a person's factor only scales their own values. Any other changes shared tables."""
    is_simple = term.variable in ("1", *SCHEDULE_VARIABLES) and not term.purpose
    return bool(term.person) and term.part != "class" and is_simple


def changes_tables(term: Term) -> bool:
    return bool(term.person) and term.part != "class" and not is_personal(term)


def length_knots(region: Region) -> list[dict[int, str]]:
    """For each activity, its parameters' names by their minutes, in order."""
    found = sorted(
        (int(knot["minutes"]), knot["activity"], knot[0])
        for knot in filter(None, map(LENGTH_KNOT.fullmatch, region.parameters.names))
    )
    return [
        {minutes: name for minutes, owner, name in found if owner == name_key(activity)}
        for activity in region.activities
    ]


@dataclass(frozen=True)
class Behaviour:
    """All that kernels are compiled for. `Behaviour.of` reads it from a region."""

    mode_class: tuple[int, ...]
    class_vehicle: tuple[int, ...]
    channel_class: tuple[int, ...]
    channel_of: tuple[tuple[int, ...], ...]  # by class and activity
    repeats: bool
    personal_parts: tuple[str, ...]  # of "trip", "start" and "rate", for modes and purposes
    personal_factors: tuple[str, ...]  # which those read
    table_factors: tuple[str, ...]  # persons who differ in these are solved apart
    knots: tuple[int, ...]  # of all curves over the length of a stay, in minutes
    last_knot: tuple[int, int, int]  # of home, the free activities and the agenda's; −1 for none
    nests: tuple[Nest, ...]
    has_optional: bool
    chooses_zones: bool

    @classmethod
    def of(cls, region: Region) -> Behaviour:
        names, purposes = set(getattr(region.parameters, "names", ())), region.rules.agenda_purpose
        shared = {"trip": region.modes} | dict.fromkeys(
            ["start", "rate"], region.activities[:purposes]
        )
        personal = [
            term
            for term in filter(is_personal, region.terms)
            if term.variable == "1" and term.applies_to in shared[term.part]
        ]
        repeated = {mode for mode in region.modes if f"{name_key(mode)}.repeat" in names}
        apart = repeated | {term.applies_to for term in personal if term.part == "trip"}
        mode_class, class_vehicle = [*region.rules.mode_class], [*range(region.rules.classes)]
        for mode, name in enumerate(region.modes):
            if name in apart and mode_class.count(own := mode_class[mode]) > 1:
                mode_class[mode] = len(class_vehicle)
                class_vehicle.append(own)
        curves = length_knots(region) if names else []
        spans = (curves[:1], curves[1:purposes], curves[1:])
        home, free, listed = (max(set().union(*own), default=-1) for own in spans)
        return cls(
            tuple(mode_class),
            tuple(class_vehicle),
            *_channels(region, mode_class, len(class_vehicle)),
            repeats=bool(repeated),
            personal_parts=tuple(sorted({term.part for term in personal})),
            personal_factors=tuple(sorted({term.person for term in personal})),
            table_factors=tuple(sorted({t.person for t in region.terms if changes_tables(t)})),
            knots=tuple(sorted(set().union(*curves))),
            last_knot=(home, free, listed),
            nests=tuple(nest for nest in region.nests if f"{name_key(nest.name)}.scale" in names),
            has_optional=region.persons.agenda.optional is not None,
            chooses_zones=region.persons.agenda.any_zone is not None,
        )

    @property
    def classes(self) -> int:
        return len(self.class_vehicle)

    @property
    def channels(self) -> int:
        return len(self.channel_class)

    @property
    def mixes(self) -> bool:
        """Whether the classes' products are added up with weights."""
        return self.repeats or "trip" in self.personal_parts or bool(self.nests)

    @property
    def is_flexible(self) -> bool:
        return self.has_optional or self.chooses_zones

    @property
    def reads_persons(self) -> bool:
        """Whether the weights that a chunk shares depend on who is in it."""
        return bool(self.personal_factors or self.table_factors)

    @property
    def features(self) -> list[str]:
        """What is in use, as a message would name it."""
        used = {
            "terms by person": self.reads_persons,
            "terms by purpose": self.channels > self.classes,
            "repeat parameters": self.repeats,
            "length curves": bool(self.knots),
            "nests": bool(self.nests),
            "optional agenda items": self.has_optional,
            "agenda items without a zone": self.chooses_zones,
        }
        return [name for name, is_used in used.items() if is_used]

    @cached_property
    def serves(self) -> Bool[np.ndarray, "channels activities"]:
        return np.array(self.channel_of)[[*self.channel_class]] == np.c_[: self.channels]

    @cached_property
    def _ways(self) -> Int[np.ndarray, "2 ways"]:
        ways = [*enumerate(self.mode_class)]
        for channel, own in [*enumerate(self.channel_class)][self.classes :]:
            ways += [
                (int(mode), channel) for mode in np.flatnonzero(np.equal(self.mode_class, own))
            ]
        return np.array(ways, np.int32).T

    @property
    def way_mode(self) -> Int[np.ndarray, "ways"]:
        return self._ways[0]

    @property
    def way_channel(self) -> Int[np.ndarray, "ways"]:
        return self._ways[1]

    @property
    def way_class(self) -> Int[np.ndarray, "ways"]:
        return np.array(self.mode_class, np.int32)[self.way_mode]

    @property
    def is_nested(self) -> Bool[np.ndarray, "ways"]:
        return np.isin(self.way_mode, [mode for nest in self.nests for mode in nest.modes])

    @cached_property
    def way_of(self) -> Int[np.ndarray, "modes activities"]:
        is_mode = self.way_mode == np.arange(len(self.mode_class))[:, None]
        return (is_mode[:, :, None] & self.serves[self.way_channel]).argmax(1).astype(np.int32)

    def by_way(self, by_mode: AnyArray, axis: int) -> AnyArray:
        """Repeat each mode's entry for its ways."""
        if self.channels == self.classes:
            return by_mode
        return by_mode.take(self.way_mode, axis=axis)

    def refined(self, rules: Rules) -> Rules:
        """The same rules, with these classes in place of the vehicles."""
        transfers = np.array(rules.transfers)[np.ix_(self.class_vehicle, self.class_vehicle)]
        return rules.replace(
            mode_class=self.mode_class, transfers=tuple(map(tuple, transfers.tolist()))
        )

    def kinds(self, persons: Persons, *also: AnyArray) -> Int[np.ndarray, "persons"]:
        """Number the persons who share all tables of utilities, and who are alike in `also`."""
        keys = [*(persons.factors[name] for name in self.table_factors), *also]
        if not keys:
            return persons.segment
        return np.unique([persons.segment, *keys], axis=1, return_inverse=True)[1].ravel()


def _channels(
    region: Region, mode_class: list[int], classes: int
) -> tuple[tuple[int, ...], tuple[tuple[int, ...], ...]]:
    channel_class, channel_of = [*range(classes)], []
    for own in range(classes):
        modes = [name for name, at in zip(region.modes, mode_class, strict=True) if at == own]
        terms = [term for term in region.terms if term.purpose and term.applies_to in modes]
        keys: list[object] = [
            frozenset(term._replace(purpose="") for term in terms if term.purpose == name)
            for name in region.activities
        ]
        if region.purposes_apart and modes:
            keys = [*region.activities]
        channel = {keys[HOME]: own}
        for key in keys:
            if key not in channel:
                channel[key] = len(channel_class)
                channel_class.append(own)
        channel_of.append(tuple(channel[key] for key in keys))
    return tuple(channel_class), tuple(channel_of)


def features_of(region: Region) -> list[str]:
    """Every optional behaviour that a region uses, also those that need no axis of their own."""
    terms = {"person": "terms by person", "purpose": "terms by purpose"}
    used = [name for key, name in terms.items() if any(getattr(t, key) for t in region.terms)]
    used += Behaviour.of(region).features + ["latent classes"] * bool(region.latent_classes)
    return list(dict.fromkeys(used))
