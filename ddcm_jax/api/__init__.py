"""The functions that users call: regions and fleets in, data frames out."""
