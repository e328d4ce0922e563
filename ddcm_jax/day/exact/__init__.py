"""Exact backward induction, and what follows from it. `docs/solver.md` explains the method."""
