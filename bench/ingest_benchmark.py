"""Runs the ingest workload: loads of CSV beside DuckDB's, the loader's memory, and a stream."""

import cellcube_driver
import ingest_csv
import ingest_stream
from options import Options
from report import machine, table


def run(options: Options) -> str:
    """Returns the report."""
    parts = {"csv": ingest_csv.speed, "flat": ingest_csv.memory, "stream": ingest_stream.run}
    tables, targets = [], []
    for name in options.parts:
        figures, own = parts[name](options)
        tables.append(figures)
        targets += own
    opening = (
        f"Seed {options.seed}, on {machine()}.\n"
        f"cellcube {cellcube_driver.version(options.cellcube_binary)}. Times are medians in ms. "
        "A wrong answer would have ended the run."
    )
    verdicts = table(["work", "target", "measured", "verdict"], targets)
    return "\n\n".join(["## Ingest workload", opening, *tables, verdicts])
