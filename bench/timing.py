"""Times rivals fairly: warmed up, in their fastest form, in turn, with the others idle."""

import logging
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import TypeVar

import processes
from contender import Contender, Expected

Key = TypeVar("Key", bound=Hashable)

# Does the work once, checks the outcome, and returns the milliseconds that the work took.
Trial = Callable[[], float]

HOPELESS_RATIO = 3  # A form this many times slower than the best is not tried again.
FORM_ROUNDS = 3
SLOW_MS = 1500
SLOW_ROUNDS = 3


@dataclass(frozen=True)
class Entrant:
    """A form that is warmed up and ready to be timed."""

    form: str
    trial: Trial
    slow: bool = False


@dataclass(frozen=True)
class Timing:
    form: str
    median_ms: float


def percentile(values: list[float], percent: int) -> float:
    """Returns the least value that `percent` of them do not exceed."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def when_idle(pids: Sequence[int], trial: Trial) -> Trial:
    def wait_and_try() -> float:
        processes.wait_until_idle(pids)
        return trial()

    return wait_and_try


def enter(contender: Contender, query: str, expected: Expected, pids: Sequence[int]) -> Entrant:
    """Finds a contender's fastest form of a query. Each trial waits for `pids`, and is checked."""

    def answer(form: str) -> float:
        elapsed_ms, rows = contender.run(query, form)
        expected.check(rows, f'{contender.name} ({form}), asked for "{query}",')
        return elapsed_ms

    trials = {form: when_idle(pids, partial(answer, form)) for form in contender.forms(query)}
    return fastest_form(f"{contender.name}, {query}", trials)


def fastest_form(label: str, trials: Mapping[str, Trial]) -> Entrant:
    """Runs every form, which also warms it up. These timings choose a form and are not reported."""
    times = {form: trial() for form, trial in trials.items()}
    # A first run may be slow only because it is the first.
    times = {form: ms if ms > SLOW_MS else min(ms, trials[form]()) for form, ms in times.items()}
    least = min(times.values())
    close = {
        form: Entrant(form, trial)
        for form, trial in trials.items()
        if times[form] <= least * HOPELESS_RATIO
    }
    if len(close) > 1:
        retimed = alternate(close, 1 if least > SLOW_MS else FORM_ROUNDS)
        times |= {form: timing.median_ms for form, timing in retimed.items()}
    best = min(close, key=times.__getitem__)
    logging.info("%s: %s", label, "; ".join(f"{form} {ms:.1f} ms" for form, ms in times.items()))
    return Entrant(best, trials[best], slow=times[best] > SLOW_MS)


def alternate(entrants: Mapping[Key, Entrant], rounds: int, label: str = "") -> dict[Key, Timing]:
    """Runs each entrant once a round, so that a noisy spell on the machine falls on them all.

    A slow entrant joins only a few rounds, spread over the run.
    """
    samples: dict[Key, list[float]] = {key: [] for key in entrants}
    slow_rounds = {turn * rounds // SLOW_ROUNDS for turn in range(SLOW_ROUNDS)}
    for number in range(rounds):
        if label:
            logging.info("%s: round %d of %d", label, number + 1, rounds)
        for key, entrant in entrants.items():
            if not entrant.slow or number in slow_rounds:
                samples[key].append(entrant.trial())
    return {key: Timing(entrants[key].form, median(times)) for key, times in samples.items()}
