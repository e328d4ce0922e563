"""The day model: arrays in, arrays out. Nothing here reads files or imports a table library."""
