"""Move constants until expected trips match observed totals."""
