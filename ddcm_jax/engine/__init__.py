"""Take a population or a set of days through compiled kernels, one chunk at a time."""
