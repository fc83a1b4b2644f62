// A histogram, a line, and a table of bars.

/** @import { Value } from "../types.js" */

import { h } from "./dom.js";
import { counted, short } from "./format.js";
import { clamp } from "./grid.js";

const WIDTH = 380;

/**
 * Maps the span of these values, or a little round a single one, on to pixels.
 * @param {number[]} values
 * @param {number} from
 * @param {number} to
 */
function scale(values, from, to) {
  let [least, most] = [Math.min(...values), Math.max(...values)];
  if (least === most)
    [least, most] = [least - (Math.abs(least) || 1), most + (Math.abs(most) || 1)];
  const rough = (most - least) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((own) => own * power >= rough) ?? 10);
  const first = Math.ceil(least / step);
  return {
    at: (/** @type {number} */ value) => from + ((value - least) / (most - least)) * (to - from),
    ticks: Array.from(
      { length: Math.min(6, Math.floor(most / step) - first + 1) },
      (_, own) => (first + own) * step,
    ),
  };
}

/**
 * Short labels, unless two would then be the same.
 * @param {number[]} ticks
 * @param {(value: Value) => string} show
 */
function tickLabels(ticks, show) {
  const labels = ticks.map(short);
  const isApt = new Set(labels).size === ticks.length && !show(1).includes("%");
  return isApt ? labels : ticks.map(show);
}

/**
 * @param {{ low: number, high: number, count: number }[]} bins
 * @param {{ title: string, value: number }[]} marks from the left; the bins beyond the last are the tail
 * @param {(value: Value) => string} show
 */
export function histogram(bins, marks, show) {
  const top = 16 * marks.length + 8;
  const floor = top + 130;
  const ends = [bins[0].low, bins[bins.length - 1].high, ...marks.map((mark) => mark.value)];
  const x = scale(ends, 14, WIDTH - 14);
  const most = Math.max(...bins.map((bin) => bin.count));
  const edge = Math.max(...marks.map((mark) => mark.value));
  const bars = bins.map(({ low, high, count }) => {
    const height = count && Math.max(2, ((floor - top) * count) / most);
    const width = Math.max(3, x.at(high) - x.at(low) - 1);
    const shape = {
      x: x.at(low),
      y: floor - height,
      width,
      height,
      class: low < edge ? "tail" : "bar",
    };
    return h(
      "rect",
      shape,
      h("title", {}, `${show(low)} to ${show(high)}: ${counted(count, "scenario")}`),
    );
  });
  const flags = marks.map(({ title, value }, place) => {
    const [left, y] = [x.at(value), 16 * place + 12];
    const isLeft = left < WIDTH / 2;
    return h(
      "g",
      { class: "mark" },
      h("line", { x1: left, x2: left, y1: y - 9, y2: floor }),
      h(
        "text",
        { x: left + (isLeft ? 5 : -5), y, "text-anchor": isLeft ? "start" : "end" },
        `${title}: ${show(value)}`,
      ),
    );
  });
  const ticks = tickLabels(x.ticks, show).map((label, place) =>
    h("text", { x: x.at(x.ticks[place]), y: floor + 15, "text-anchor": "middle" }, label),
  );
  return h(
    "svg",
    {
      class: "chart",
      role: "img",
      "aria-label": "Distribution",
      viewBox: `0 0 ${WIDTH} ${floor + 20}`,
    },
    h("line", { class: "rule", x1: 0, x2: WIDTH, y1: floor, y2: floor }),
    [bars, flags, ticks],
  );
}

/**
 * The points stand at equal steps, and the line breaks where one has no number.
 * @param {{ label: string, value: Value }[]} points
 * @param {(value: Value) => string} show
 */
export function line(points, show) {
  const numbers = points.map(({ value }) => (value === null ? NaN : Number(value)));
  if (!numbers.some(Number.isFinite)) return null;
  const y = scale(numbers.filter(Number.isFinite), 150, 12);
  const labels = tickLabels(y.ticks, show);
  const left = 14 + 6.5 * Math.max(...labels.map((label) => label.length));
  const x = scale([0, points.length - 1], left, WIDTH - 10);
  const rules = y.ticks.map((tick, place) => [
    h("line", { class: "rule", x1: left - 4, x2: WIDTH, y1: y.at(tick), y2: y.at(tick) }),
    h("text", { x: left - 8, y: y.at(tick) + 4, "text-anchor": "end" }, labels[place]),
  ]);
  const drawn = numbers.flatMap((value, place) =>
    Number.isFinite(value) ? [{ place, cx: x.at(place), cy: y.at(value) }] : [],
  );
  const steps = drawn.map(
    ({ place, cx, cy }) => `${Number.isFinite(numbers[place - 1]) ? "L" : "M"}${cx} ${cy}`,
  );
  const r = clamp(100 / points.length, 1, 3.5);
  const dots = drawn.map(({ place, cx, cy }) =>
    h(
      "circle",
      { class: "bar", cx, cy, r },
      h("title", {}, `${points[place].label}: ${show(points[place].value)}`),
    ),
  );
  return h(
    "svg",
    { class: "chart", role: "img", "aria-label": "Course", viewBox: `0 0 ${WIDTH} 178` },
    [rules, h("path", { class: "course", d: steps.join("") }), dots],
    points.length > 1 && h("text", { x: left, y: 174 }, points[0].label),
    h("text", { x: WIDTH, y: 174, "text-anchor": "end" }, points[points.length - 1].label),
  );
}

/**
 * @param {string[]} head of the labels, and of the values
 * @param {{ label: string, value: Value, isRest?: boolean }[]} items
 * @param {(value: Value) => string} show
 */
export function bars(head, items, show) {
  const size = (/** @type {Value} */ value) => (Number.isFinite(Number(value)) ? Number(value) : 0);
  const x = scale([0, ...items.map((item) => (item.isRest ? 0 : size(item.value)))], 0, 100);
  const rows = items.map(({ label, value, isRest }) => {
    const [from, to] = [x.at(0), x.at(size(value))].sort((one, other) => one - other);
    const style = { marginLeft: `${from}%`, width: `${to - from}%` };
    return h(
      "tr",
      { class: isRest && "rest" },
      h("th", { scope: "row", title: label }, label),
      h(
        "td",
        { class: "track" },
        !isRest && h("div", { class: size(value) < 0 ? "tail" : "bar", style }),
      ),
      h("td", { class: "number" }, show(value)),
    );
  });
  const titles = [
    h("th", { scope: "col" }, head[0]),
    h("th", { scope: "col", colspan: 2, class: "number" }, head[1]),
  ];
  return h(
    "table",
    { class: "bars", "aria-label": head[1] },
    h("thead", {}, h("tr", {}, titles)),
    h("tbody", {}, rows),
  );
}
