"""A person's day as a dynamic discrete choice model, and a ride-hailing fleet, in JAX."""

import lazy_loader

# The stub lists the public names. Each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
