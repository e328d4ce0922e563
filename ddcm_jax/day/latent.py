"""Latent classes: who belongs to which. Each class is solved as a region of its own."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ddcm_jax.core.sampling import draw_index, person_key, seed_words
from ddcm_jax.day.types import Parameters, Region

CLASS_DRAW = 2**31 - 1  # in place of the number of a day, in a person's random key


def class_regions(region: Region) -> Iterator[Region]:
    """The region with each class's parameters in turn, or as it is if it has no classes."""
    for number in range(max(len(region.latent_classes), 1)):
        yield region.replace(parameters=region.parameters.in_class(number))


def log_membership(parameters: Parameters, region: Region) -> Float[Array, "latent persons"]:
    """The log of each person's probability of belonging to each class."""
    persons = region.persons
    utility = [jnp.zeros(len(persons.home)) for _ in region.latent_classes]
    for term in region.terms:
        if term.part == "class":
            number = region.latent_classes.index(term.applies_to)
            value = parameters.in_class(number)[term.parameter][persons.segment]
            utility[number] += value * (persons.factors[term.person] if term.person else 1)
    return jax.nn.log_softmax(jnp.stack(utility), axis=0)


def class_shares(region: Region) -> Float[np.ndarray, "latent persons"]:
    if not region.latent_classes:
        return np.ones((1, len(region.persons.home)))
    with jax.enable_x64():
        return np.exp(log_membership(region.parameters, region))


def membership_gradient(region: Region, weight: Float[np.ndarray, "latent persons"]) -> Parameters:
    """The gradient of a weighted sum of the logs of the shares."""
    with jax.enable_x64():
        slope = jax.grad(lambda own: (weight * log_membership(own, region)).sum())
        return jax.device_get(slope(region.parameters))


def drawn_classes(region: Region, seed: int) -> Int[np.ndarray, "persons"]:
    """One class for each person, which depends on the seed and on who they are."""
    if not region.latent_classes:
        return np.zeros(len(region.persons.home), int)

    def draw(identifier_hash: Array, shares: Array) -> Array:
        key = person_key(seed_words(seed), identifier_hash, CLASS_DRAW)
        return draw_index(shares, jax.random.uniform(key, dtype=jnp.float32))

    return np.asarray(
        jax.vmap(draw)(region.persons.identifier_hash, jnp.asarray(class_shares(region).T))
    )
