"""Runs the parts of the cells workload, one after another, each with servers of its own."""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import cellcube_driver
import cells_puts
import cells_reads
import cells_trigger
from options import Options
from timing import Timing


@dataclass
class Results:
    """A part that did not run is empty."""

    version: str
    puts: dict[str, Timing] = field(default_factory=dict)
    trigger: list[cells_trigger.Round] = field(default_factory=list)
    reads: dict[tuple[cells_reads.Read, int], Timing] = field(default_factory=dict)


def run(options: Options) -> Results:
    results = Results(cellcube_driver.version(options.cellcube_binary))
    # Not in the system's temporary folder, which may be memory, where a commit costs nothing.
    with TemporaryDirectory(prefix="cells-", dir=options.work_dir) as folder:
        if "puts" in options.parts:
            results.puts = cells_puts.run(options, Path(folder))
        if "trigger" in options.parts:
            results.trigger = cells_trigger.run(options, Path(folder))
    # Last, so that the gigabytes of the fill do not slow the disk under the timed commits.
    if "reads" in options.parts:
        results.reads = cells_reads.run(options)
    return results
