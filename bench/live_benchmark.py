"""Runs the parts of the live workload one after another, so that each has the memory to itself."""

from dataclasses import dataclass

import cellcube_driver
import live_partials
import live_rollups
import live_shop
from options import Options


@dataclass(frozen=True)
class Results:
    """A part that did not run is None."""

    version: str
    rollups: live_rollups.Results | None
    scale: live_rollups.Scale | None
    partials: list[live_partials.Round] | None
    shop: live_shop.Results | None


def run(options: Options) -> Results:
    return Results(
        version=cellcube_driver.version(options.cellcube_binary),
        rollups=live_rollups.run(options) if "rollups" in options.parts else None,
        scale=live_rollups.run_scale(options) if "scale" in options.parts else None,
        partials=live_partials.run(options) if "partials" in options.parts else None,
        shop=live_shop.run(options) if "shop" in options.parts else None,
    )
