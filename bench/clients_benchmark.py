"""Runs the clients workload: what users of the Python package and of the page wait for."""

import cellcube_driver
import clients_matrix
import clients_page
from options import Options
from report import machine, table


def run(options: Options) -> str:
    """Returns the report."""
    parts = {"matrix": clients_matrix.run, "page": clients_page.run}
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
    return "\n\n".join(["## Clients workload", opening, *tables, verdicts])
