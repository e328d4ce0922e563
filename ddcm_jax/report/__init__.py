"""Each task's report is one HTML page with inline SVG charts, which matplotlib draws."""
