"""Where and how work runs: devices, hosts, and the progress that lets it resume."""
