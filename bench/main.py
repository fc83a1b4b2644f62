"""Times cellcube beside its peers, and prints the times and the targets as Markdown.

A missed target is a result, so the exit code stays 0. A wrong answer or a failed contender gives 1.
"""

import argparse
import logging
import os
import sys
from pathlib import Path

import risk_benchmark
import risk_report
from contender import BenchmarkError
from options import CONTENDERS, Options

BENCH_DIR = Path(__file__).resolve().parent


def main() -> None:
    options = _parse_options()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    options.work_dir.mkdir(exist_ok=True)
    try:
        print(risk_report.render(risk_benchmark.run(options), options))
    except BenchmarkError as error:
        sys.exit(f"error: {error}")


def _parse_options() -> Options:
    release = Path(os.environ.get("CARGO_TARGET_DIR") or BENCH_DIR.parent / "target") / "release"
    parser = argparse.ArgumentParser(
        prog="bench/run", description=__doc__, epilog="--no-build skips `cargo build`."
    )
    add = parser.add_argument
    add("--trades", type=_positive, default=400_000, help="default: %(default)s")
    add("--seed", type=_positive, default=1, help="of the workload; default: %(default)s")
    add("--rounds", type=_positive, default=15, help="timings of each query; default: %(default)s")
    add("--load-rounds", type=_positive, default=3, help="timings of a load; default: %(default)s")
    add("--only", type=_contenders, default=CONTENDERS, help=f"some of {','.join(CONTENDERS)}")
    add("--skip-load", action="store_true", help="reuse cellcube's store, and time no load")
    add("--binary", type=Path, default=release / "cellcube", help="default: the release build")
    arguments = parser.parse_args()
    options = Options(
        trades=arguments.trades,
        seed=arguments.seed,
        rounds=arguments.rounds,
        load_rounds=arguments.load_rounds,
        contenders=arguments.only,
        skip_load=arguments.skip_load,
        cellcube_binary=arguments.binary.absolute(),
        read_limit_binary=(release / "read-limit").absolute(),
        work_dir=BENCH_DIR / "work",
    )
    if "cellcube" in options.contenders:
        for binary in (options.cellcube_binary, options.read_limit_binary):
            if not binary.is_file():
                parser.error(f"{binary} is missing; run `cargo build --release --workspace`")
    return options


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"`{text}` is not a whole number above zero")
    return int(text)


def _contenders(text: str) -> tuple[str, ...]:
    chosen = text.lower().split(",")
    for name in chosen:
        if name not in CONTENDERS:
            raise argparse.ArgumentTypeError(f"`{name}` is not one of {', '.join(CONTENDERS)}")
    return tuple(name for name in CONTENDERS if name in chosen)


if __name__ == "__main__":
    main()
