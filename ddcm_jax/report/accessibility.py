"""The report of `task=accessibility` shows the logsums by home zone."""

from ddcm_jax.api.accessibility import Accessibility
from ddcm_jax.api.zone_results import zone_results
from ddcm_jax.report.charts import histogram
from ddcm_jax.report.layout import page
from ddcm_jax.report.maps import Maps


def accessibility_page(name: str, result: Accessibility) -> str:
    logsum, (maps, warnings) = zone_results(result).zones.logsum, Maps.of(result)
    known = logsum.dropna().to_numpy()
    charts = (
        [maps.shaded("The logsum of a day without an agenda, by home zone", logsum)] if maps else []
    )
    charts.append(histogram("Zones by their logsum", known, 0 * known + 1, min(known, default=0)))
    figures = {
        "zones": f"{len(logsum):,}",
        "lowest": f"{logsum.min():.3f}",
        "highest": f"{logsum.max():.3f}",
    }
    note = f"For a person of the segment {result.metrics['segment']}.{maps.note if maps else ''}"
    return page(f"Accessibility: {name}", figures, note, [charts], [], warnings)
