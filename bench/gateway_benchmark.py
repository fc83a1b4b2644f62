"""Runs the parts of the gateway workload, on one server."""

from dataclasses import dataclass

import cellcube_driver
import gateway_cached
import gateway_mix
import live_trades
from options import Options


@dataclass(frozen=True)
class Results:
    """A part that did not run is None."""

    version: str
    cached: gateway_cached.Results | None
    mix: gateway_mix.Results | None


def run(options: Options) -> Results:
    with live_trades.serving(options, options.trades) as trades:
        trades.build_rollups()
        return Results(
            version=cellcube_driver.version(options.cellcube_binary),
            cached=gateway_cached.run(trades) if "cached" in options.parts else None,
            mix=gateway_mix.run(trades, options) if "mix" in options.parts else None,
        )
