"""Times the page on the risk workload, in headless Chromium: its first pivot, and scrolling."""

import logging
import shutil
from contextlib import closing
from statistics import median, quantiles

from playwright.sync_api import Browser, Page, sync_playwright

import cellcube_driver
import risk_answers
import risk_workload as risk
from contender import BenchmarkError, Rows
from options import Options
from report import Finding, milliseconds, table, target_row

MOST_FIRST_MS = 1000
# A frame at 60 Hz takes 16.7 ms, so one that takes longer than this has missed its turn.
LATE_FRAME_MS = 25
MOST_LATE_SHARE = 0.05
FRAME_PIXELS = 120  # A notch of a mouse's wheel, in every frame.
SHOWN_ERROR = 0.00501  # Figures are shown with two places.

# Resolves, after the frame that shows the pivot, to the time since the address was entered.
DRAWN = """window.drawn = new Promise((resolve) => {
  const look = () => document.querySelector("[aria-label=Pivot] tbody td")
    ? setTimeout(() => resolve(performance.now())) : requestAnimationFrame(look);
  look();
})"""
ROWS = """[...document.querySelectorAll("[aria-label=Pivot] tbody tr:not([aria-hidden])")]
  .map((row) => [...row.cells].map((cell) => cell.textContent))"""
# Gives the time of each frame from top to bottom, and how many showed a gap in place of rows.
SCROLL = """async (pixels) => {
  const box = document.querySelector(".grid"), times = [];
  const frame = () => new Promise(requestAnimationFrame);
  let last = await frame(), gaps = 0;
  while (box.scrollTop + box.clientHeight < box.scrollHeight - 1) {
    box.scrollTop += pixels;
    const now = await frame(), view = box.getBoundingClientRect();
    times.push(now - last);
    last = now;
    const below = box.querySelector("tbody tr[aria-hidden]:last-child");
    gaps += below !== null && below.getBoundingClientRect().top < view.bottom;
  }
  return [times, gaps];
}"""


def run(options: Options) -> tuple[str, list[list[str]]]:
    """Returns a table of figures, and rows of targets."""
    binary, path = options.cellcube_binary, shutil.which("chromium")
    if not path:
        raise BenchmarkError("the page is timed in Chromium; install it as `chromium`")
    data = risk.parquet_file(options.work_dir, options.trades, options.seed)
    store = cellcube_driver.load_or_reuse(binary, "trades", data, "trade_id", options.skip_load)
    by_desk = risk_answers.expected(data)[risk.Query.BY_DESK]
    firsts, levels, gaps = [], [], 0
    frames: list[float] = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-quic"])
        for number in range(options.restarts):
            logging.info("page: round %d of %d", number + 1, options.restarts)
            # A new server and a new profile, so that neither has anything cached.
            with closing(cellcube_driver.Server(binary, store)) as server:
                url = f"http://{cellcube_driver.HOST}:{server.port}/"
                with _open(browser, url) as page:
                    firsts.append(page.evaluate("drawn"))
                    _check(page, by_desk.rows)
                with _open(browser, f"{url}#rows=counterparty") as page:
                    levels.append(page.evaluate("drawn"))
                    times, own_gaps = page.evaluate(SCROLL, FRAME_PIXELS)
                    frames, gaps = frames + times, gaps + own_gaps
                    members = int(page.get_attribute(".grid table", "aria-rowcount") or 0) - 2

    late = sum(time > LATE_FRAME_MS for time in frames) / len(frames)
    work = [
        "the first pivot, by desk",
        f"a level of {members:,} members",
        "a frame of scrolling it",
    ]
    rows = [
        [name, milliseconds(median(own)), milliseconds(max(own))]
        for name, own in zip(work, (firsts, levels, frames), strict=True)
    ]
    first = Finding(f"{milliseconds(median(firsts))} ms", median(firsts) <= MOST_FIRST_MS)
    smooth = [
        Finding(f"{late:.1%} of {len(frames):,} frames late", late <= MOST_LATE_SHARE),
        Finding(
            f"p99 {milliseconds(quantiles(frames, n=100)[98])} ms; {gaps} with a gap", not gaps
        ),
    ]
    targets = [
        target_row(work[0], f"at most {MOST_FIRST_MS:,} ms", [first]),
        target_row("scrolling", f"at most {MOST_LATE_SHARE:.0%} late, and no gap", smooth),
    ]
    return table(["the page", "median", "longest"], rows), targets


def _open(browser: Browser, url: str) -> Page:
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    page.add_init_script(DRAWN)
    page.goto(url)
    return page


def _check(page: Page, rows: Rows) -> None:
    expected = {row[0]: row[1] for row in rows}
    shown = {row[0]: float(row[2].replace(",", "")) for row in page.evaluate(ROWS)[1:]}
    if shown.keys() != expected.keys() or any(
        abs(shown[desk] - var) > SHOWN_ERROR for desk, var in expected.items()
    ):
        raise BenchmarkError(f"the page shows {shown}, and numpy gives {expected}")
