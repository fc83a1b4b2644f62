"""Runs the memory workload's parts one after another, so that each has the machine to itself."""

from dataclasses import dataclass

import cellcube_driver
import memory_compaction
import memory_dates
import memory_placing
import memory_replace
import memory_restart
from options import Options


@dataclass(frozen=True)
class Results:
    """A part that did not run is None."""

    version: str
    replace: memory_replace.Results | None
    compaction: list[memory_compaction.Round] | None
    dates: memory_dates.Results | None
    restart: memory_restart.Results | None
    placing: memory_placing.Rates | None


def run(options: Options) -> Results:
    return Results(
        version=cellcube_driver.version(options.cellcube_binary),
        replace=memory_replace.run(options) if "replace" in options.parts else None,
        compaction=memory_compaction.run(options) if "compaction" in options.parts else None,
        dates=memory_dates.run(options) if "dates" in options.parts else None,
        restart=memory_restart.run(options) if "restart" in options.parts else None,
        placing=memory_placing.run(options) if "placing" in options.parts else None,
    )
