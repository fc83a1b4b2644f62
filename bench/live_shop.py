"""Times filters on a mix of attributes, with no rollup, beside DuckDB and ClickHouse."""

import logging
import os
from contextlib import ExitStack, closing
from dataclasses import dataclass

import cellcube_driver
import processes
import shop_workload as shop
from contender import Contender
from options import Options
from shop_workload import Query
from timing import Timing, alternate, enter
from worker import Worker

PEERS = ("clickhouse", "duckdb")


@dataclass(frozen=True)
class Results:
    timings: dict[tuple[Query, str], Timing]  # By the query and the contender.
    chosen_orders: dict[Query, int]
    first_ms: dict[Query, float]  # cellcube's, in the order asked. They pay for the bitmaps.
    unqueried_bytes: int  # The server's resident memory before any query.
    memory: dict[str, processes.Memory]
    versions: dict[str, str]


def run(options: Options) -> Results:
    logging.info("preparing %s orders and their answers", f"{options.orders:,}")
    data = shop.parquet_file(options.work_dir, options.orders, options.seed)
    answers = {query: shop.expected(data, query) for query in Query}
    binary = options.cellcube_binary
    store = cellcube_driver.load_or_reuse(binary, "orders", data, None, options.skip_load)
    os.sync()

    with ExitStack() as running:
        server = cellcube_driver.Server(binary, store, {query: shop.sql(query) for query in Query})
        contenders: list[Contender] = [running.enter_context(closing(server))]
        unqueried_bytes = processes.memory(server.pid).resident_bytes
        first_ms = {}
        for query in Query:
            processes.wait_until_idle([server.pid])
            first_ms[query], rows = server.run(query, *server.forms(query))
            answers[query].check(rows, f'cellcube, first asked for "{query}",')

        for name in PEERS:
            logging.info("starting %s", name)
            contenders.append(running.enter_context(closing(Worker(name, f"shop_{name}", data))))
        pids = [contender.pid for contender in contenders]
        entrants = {
            (query, contender.name): enter(contender, query, answers[query], pids)
            for query in Query
            for contender in contenders
        }
        return Results(
            timings=alternate(entrants, options.rounds, "shop"),
            chosen_orders={q: sum(count for _, count, _ in answers[q].rows) for q in Query},
            first_ms=first_ms,
            unqueried_bytes=unqueried_bytes,
            memory={contender.name: processes.memory(contender.pid) for contender in contenders},
            versions={contender.name: contender.version for contender in contenders},
        )
