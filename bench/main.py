"""Times cellcube beside its peers, and prints the times and the targets as Markdown.

A missed target is a result, so the exit code stays 0. A wrong answer or a failed contender gives 1.
"""

import argparse
import logging
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import cells_benchmark
import cells_report
from cells_reads import CELLS_STEP
from contender import BenchmarkError
from options import CONTENDERS, PARTS, Options

BENCH_DIR = Path(__file__).resolve().parent


def main() -> None:
    options = _parse_options()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    options.work_dir.mkdir(exist_ok=True)
    try:
        print(_run(options))
    except BenchmarkError as error:
        sys.exit(f"error: {error}")


def _run(options: Options) -> str:
    if options.workload == "cells":
        return cells_report.render(cells_benchmark.run(options), options)

    # Here, because these need the peers, which the cells workload runs without.
    import risk_benchmark
    import risk_report

    return risk_report.render(risk_benchmark.run(options), options)


def _parse_options() -> Options:
    release = Path(os.environ.get("CARGO_TARGET_DIR") or BENCH_DIR.parent / "target") / "release"
    parser = _parser(release)
    arguments = parser.parse_args()
    options = Options(
        workload=arguments.workload,
        seed=arguments.seed,
        rounds=arguments.rounds,
        skip_load=arguments.skip_load,
        cellcube_binary=arguments.binary.absolute(),
        work_dir=BENCH_DIR / "work",
        trades=arguments.trades,
        load_rounds=arguments.load_rounds,
        contenders=arguments.only,
        read_limit_binary=(release / "read-limit").absolute(),
        parts=arguments.parts,
        cells=arguments.cells,
        write_rounds=arguments.write_rounds,
        write_secs=arguments.write_secs,
    )
    binaries = []
    if options.workload == "cells":
        binaries = [options.cellcube_binary]
        if options.cells % CELLS_STEP:
            parser.error(f"--cells must be a multiple of {CELLS_STEP}")
        if "puts" in options.parts and not shutil.which("wrk"):
            parser.error("wrk is missing; install it, as with `apt-get install wrk`")
    elif "cellcube" in options.contenders:
        binaries = [options.cellcube_binary, options.read_limit_binary]
    for binary in binaries:
        if not binary.is_file():
            parser.error(f"{binary} is missing; run `cargo build --release --workspace`")
    return options


def _parser(release: Path) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description=__doc__,
        epilog="--no-build skips `cargo build`.",
        allow_abbrev=False,  # bench/run looks for --workload by its full name.
    )
    add = parser.add_argument
    add("--workload", choices=("risk", "cells"), default="risk", help="default: %(default)s")
    add("--seed", type=_positive, default=1, help="of the workload; default: %(default)s")
    add("--rounds", type=_positive, default=15, help="timings of each query; default: %(default)s")
    add("--skip-load", action="store_true", help="reuse cellcube's stores, and time no load")
    add("--binary", type=Path, default=release / "cellcube", help="default: the release build")

    add = parser.add_argument_group("the risk workload").add_argument
    add("--trades", type=_positive, default=400_000, help="default: %(default)s")
    add("--load-rounds", type=_positive, default=3, help="timings of a load; default: %(default)s")
    contenders = partial(_some_of, CONTENDERS)
    add("--only", type=contenders, default=CONTENDERS, help=f"some of {','.join(CONTENDERS)}")

    add = parser.add_argument_group("the cells workload").add_argument
    add("--parts", type=partial(_some_of, PARTS), default=PARTS, help=f"some of {','.join(PARTS)}")
    add("--cells", type=_positive, default=2_000_000, help="to read from; default: %(default)s")
    add("--write-rounds", type=_positive, default=5, help="timings of puts; default: %(default)s")
    add("--write-secs", type=_positive, default=5, help="of each such timing; default: %(default)s")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"`{text}` is not a whole number above zero")
    return int(text)


def _some_of(names: tuple[str, ...], text: str) -> tuple[str, ...]:
    chosen = text.lower().split(",")
    for name in chosen:
        if name not in names:
            raise argparse.ArgumentTypeError(f"`{name}` is not one of {', '.join(names)}")
    return tuple(name for name in names if name in chosen)


if __name__ == "__main__":
    main()
