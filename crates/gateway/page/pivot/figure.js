// The panel that explains one figure.

/** @import { Content, Item, Member, Place } from "../types.js" */
/** @import { Layout } from "./layout.js" */
/** @import { Scope } from "./scope.js" */

import { button, hint, iconButton, problem } from "../parts/controls.js";
import { h } from "../parts/dom.js";
import { formatter, memberText } from "../parts/format.js";
import { settled } from "../shell/api.js";
import { go } from "../shell/app.js";
import { contributors, course, distribution, rowsBehind } from "./explain.js";
import { beneath } from "./scope.js";

/**
 * @typedef {object} Figure
 * @property {Scope} scope
 * @property {Item} measure
 * @property {Item[]} levels
 * @property {Member[]} members
 * @property {Item | undefined} next the level under it in the pivot
 * @property {import("../types.js").Value} value
 * @property {ReturnType<typeof formatter>} show
 */

const TABS = [
  { name: "distribution", title: "Distribution", load: distribution },
  { name: "contributors", title: "Contributors", load: contributors },
  { name: "course", title: "Over time", load: course },
  { name: "rows", title: "Rows", load: rowsBehind },
];

/** The keyboard goes back to the figure in the table. */
function close() {
  const cell = document.querySelector("[aria-label=Pivot] [aria-selected]");
  if (cell instanceof HTMLElement) cell.focus();
  go({ figure: null, tab: "", by: "" });
}

/** @param {KeyboardEvent} event */
export const closeOnEscape = (event) => void (event.key === "Escape" && close());

/**
 * @param {Scope} scope
 * @param {Layout} layout
 * @returns {Promise<(place: Place) => Content>}
 */
export async function loadFigure(scope, { rows, columns }) {
  const { figure: chosen, tab: wanted, from } = scope.place;
  /** @type {(axis: import("./axis.js").Axis, depth: number) => boolean} */
  const fits = (axis, depth) => depth <= axis.levels.length && (axis.hasTotal || depth >= axis.top);
  if (!chosen || !fits(rows, chosen.row.length) || !fits(columns, chosen.column.length))
    return () => null;

  const measure = scope.measure(chosen.measure);
  const levels = [
    ...columns.levels.slice(0, chosen.column.length),
    ...rows.levels.slice(0, chosen.row.length),
  ];
  const members = [...chosen.column, ...chosen.row];
  const tabs = TABS.slice(measure.risk ? 0 : 1);
  const tab = tabs.find((own) => own.name === wanted) ?? tabs[0];
  const show = formatter(measure);
  const explain = async () => {
    const answer = await scope.ask("query", {
      measures: measure.name,
      ...beneath(levels, members),
      where: scope.where(),
    });
    if (answer.rows.length === 0)
      return { text: "", body: hint("No row is under this member now. Choose another figure.") };
    const value = answer.rows[0][levels.length];
    const body = await settled(
      tab.load({
        scope,
        measure,
        levels,
        members,
        next: rows.levels[chosen.row.length],
        value,
        show,
      }),
    );
    return { text: show(value), body: body instanceof Error ? problem(body) : body };
  };
  const outcome = await settled(explain());
  const { text, body } = outcome instanceof Error ? { text: "", body: problem(outcome) } : outcome;

  const path =
    members.map((member, place) => memberText(member, levels[place])).join(" › ") || "Total";
  return (place) =>
    place.figure &&
    h(
      "aside",
      {
        key: "figure",
        class: `figure ${tab.name}`,
        "aria-label": "Figure",
        onkeydown: closeOnEscape,
      },
      h("div", { class: "line" }, h("h2", { title: path }, path), iconButton("×", "Close", close)),
      h(
        "p",
        { class: "headline" },
        h("span", {}, measure.title + (from ? ", after" : "")),
        h("strong", {}, text),
      ),
      h(
        "div",
        { class: "tabs" },
        tabs.map((own) =>
          button(own.title, () => go({ tab: own.name, by: "" }), {
            "aria-pressed": String(own === tab),
          }),
        ),
      ),
      h("div", { key: tab.name, class: "explained" }, body),
    );
}
