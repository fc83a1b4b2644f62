// Where a pivot's cube, levels and measures are chosen.

/** @import { Content, Cube, Item, Place } from "../types.js" */
/** @import { Layout } from "./layout.js" */
/** @import { Scope } from "./scope.js" */

import { button, iconButton, select } from "../parts/controls.js";
import { h } from "../parts/dom.js";
import { START } from "../shell/address.js";
import { go } from "../shell/app.js";

/** @param {Item[]} items */
const names = (items) => items.map((item) => item.name);

/**
 * @param {Cube[]} cubes
 * @param {string} chosen
 * @param {Place} place
 */
export function cubeChoice(cubes, chosen, { at, branch, q }) {
  const choices = cubes.map((cube) => [cube.name, cube.title]);
  return h(
    "section",
    { key: "cube" },
    h("h2", {}, "Cube"),
    select("Cube", chosen, choices, (cube) => go({ ...START, at, branch, q, cube })),
  );
}

/**
 * @param {Scope} scope
 * @param {Layout} layout
 */
export function shelves({ cube }, layout) {
  const [rows, columns] = [layout.rows.levels, layout.columns.levels].map(names);
  /** @type {(change: { rows?: string[], columns?: string[] }) => void} */
  const arrange = (change) =>
    go({
      rows,
      columns,
      ...(change.rows && { open: [] }),
      ...(change.columns && { openColumns: [], sort: null }),
      figure: null,
      ...change,
    });
  const levels = [
    ...cube.hierarchies.map((own) => [
      own.levels.join(),
      `${own.name}: ${own.levels.join(" › ")}`,
      "Hierarchies",
    ]),
    ...cube.levels.map((level) => [level.name, level.title, "Levels"]),
  ];
  /** A level leaves the other axis when it is put on this one. @type {(own: string, other: "rows" | "columns") => (next: string[]) => void} */
  const setAxis = (own, other) => (next) => {
    const left = { rows, columns }[other].filter((name) => !next.includes(name));
    arrange({ [own]: next, ...(left.length < layout[other].levels.length && { [other]: left }) });
  };
  const swap = button("Swap ⇄", () => arrange({ rows: columns, columns: rows }), {
    class: "quiet",
    title: "Swap rows and columns",
  });
  const offered = cube.measures.map((measure) => [measure.name, measure.title]);
  return [
    shelf("Rows", layout.rows.levels, levels, setAxis("rows", "columns")),
    shelf("Columns", layout.columns.levels, levels, setAxis("columns", "rows"), swap),
    shelf("Measures", layout.measures, offered, (next) => go({ measures: next })),
  ];
}

/**
 * @param {string} title
 * @param {Item[]} items
 * @param {string[][]} offered
 * @param {(next: string[]) => unknown} set
 * @param {Content} [extra]
 */
function shelf(title, items, offered, set, extra) {
  const now = names(items);
  const chips = items.map((item, place) => {
    const earlier = () => set(now.toSpliced(place - 1, 2, item.name, now[place - 1]));
    return h(
      "li",
      { key: item.name, class: "chip" },
      place > 0 && iconButton("‹", `Put ${item.title} earlier`, earlier),
      h("span", {}, item.title),
      iconButton("×", `Remove ${item.title}`, () => set(now.toSpliced(place, 1))),
    );
  });
  const choices = [
    ["", "Add…"],
    ...offered.filter(([name]) => !name.split(",").every((own) => now.includes(own))),
  ];
  const add = select(`Add to ${title.toLowerCase()}`, "", choices, (name) =>
    set([...new Set([...now, ...name.split(",")])]),
  );
  return h(
    "section",
    { key: title },
    h("div", { class: "line" }, h("h2", {}, title), extra),
    h("ul", { class: "shelf" }, chips, h("li", { key: "+" }, add)),
  );
}
