// A real table of any length: only the rows near the view are in the document.

/** @import { Content, Rows, Tag, Value } from "../types.js" */

import { h, patch } from "./dom.js";
import { formatter, isNumeric } from "./format.js";

/** As `.grid tr` has it. */
const ROW_PIXELS = 28;
/** So many rows are all drawn, and so can be searched and selected at once. */
const FEW_ROWS = 200;
/** The drawn rows reach at least this far past the view, and move on by as many. */
const STEP_ROWS = 12;
const MEASURED_ROWS = 200;

/**
 * @typedef {object} Grid
 * @property {string} label
 * @property {number[]} widths of the columns, in characters
 * @property {Tag[]} head
 * @property {number} count
 * @property {(index: number) => Tag} row
 */

/**
 * Where each grid is scrolled to, and the cell that the keyboard is at.
 * @type {Map<string, { top: number, row: number, column: number }>}
 */
const views = new Map();

/** @param {Grid} spec */
export function grid(spec) {
  const { label, widths, head, count } = spec;
  const view = views.get(label) ?? { top: 0, row: 0, column: 0 };
  views.set(label, view);

  const body = () => {
    const inView = Math.ceil(innerHeight / ROW_PIXELS) + 3 * STEP_ROWS;
    const size = count <= FEW_ROWS ? count : Math.min(count, inView);
    const first = Math.max(0, Math.min(view.top - STEP_ROWS, count - size));
    const isDrawn = view.row >= first && view.row < first + size;
    const current = isDrawn ? view.row : Math.min(view.top, count - 1);
    const rows = Array.from({ length: size }, (_, offset) => {
      const row = spec.row(first + offset);
      row.props["aria-rowindex"] = head.length + first + offset + 1;
      const column =
        first + offset === current ? Math.min(view.column, row.children.length - 1) : -1;
      row.children.forEach((cell, place) => {
        if (typeof cell === "object") cell.props.tabindex = place === column ? 0 : -1;
      });
      return row;
    });
    return [gap("above", first), rows, gap("below", count - first - size)];
  };
  /** @param {Element} box */
  const follow = (box) => {
    view.top = STEP_ROWS * Math.floor(box.scrollTop / ROW_PIXELS / STEP_ROWS);
    patch(/** @type {Element} */ (box.querySelector("tbody")), body());
  };
  /** @param {Event} event */
  const onscroll = (event) => {
    const box = /** @type {Element} */ (event.currentTarget);
    if (Math.floor(box.scrollTop / ROW_PIXELS / STEP_ROWS) !== view.top / STEP_ROWS) follow(box);
  };
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    const box = /** @type {HTMLElement} */ (event.currentTarget);
    const cell = event.target;
    if (!(cell instanceof HTMLTableCellElement) || event.altKey) return;
    const row = Number(cell.parentElement?.ariaRowIndex) - head.length - 1;
    const page = Math.floor(box.clientHeight / ROW_PIXELS) - head.length;
    const move = moveOf(event, page);
    if (event.key === "Enter" || event.key === " ") {
      Object.assign(view, { row, column: cell.cellIndex });
      cell.click();
    } else if (move) {
      view.row = clamp(row + move[0], 0, count - 1);
      view.column = clamp(cell.cellIndex + move[1], 0, widths.length - 1);
      box.scrollTop = clamp(
        box.scrollTop,
        (view.row + 1 - page) * ROW_PIXELS,
        view.row * ROW_PIXELS,
      );
      follow(box);
      /** @type {HTMLElement | null} */ (box.querySelector("tbody [tabindex='0']"))?.focus();
    } else {
      return;
    }
    event.preventDefault();
  };

  /** @type {(own: number[]) => { width: string }} */
  const across = (own) => ({
    width: `calc(${own.reduce((sum, one) => sum + one, 0)}ch + ${21 * own.length}px)`,
  });
  return h(
    "div",
    { key: label, class: "grid", onscroll, onkeydown, mounted: follow },
    h(
      "table",
      {
        role: "grid",
        "aria-label": label,
        "aria-rowcount": head.length + count,
        style: across(widths),
      },
      h(
        "colgroup",
        {},
        widths.map((own) => h("col", { style: across([own]) })),
      ),
      h("thead", {}, head),
      h("tbody", {}, body()),
    ),
  );
}

/**
 * @param {string} key
 * @param {number} rows
 */
const gap = (key, rows) =>
  rows > 0 && h("tr", { key, "aria-hidden": "true", style: { height: `${rows * ROW_PIXELS}px` } });

/**
 * @param {number} value
 * @param {number} least
 * @param {number} most
 */
export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

/**
 * How many rows and columns a key moves by.
 * @param {KeyboardEvent} event
 * @param {number} page
 * @returns {number[] | undefined}
 */
function moveOf({ key, ctrlKey, metaKey }, page) {
  const far = (/** @type {number} */ way) => (ctrlKey || metaKey ? [way, 0] : [0, way]);
  return {
    ArrowUp: [-1, 0],
    ArrowDown: [1, 0],
    ArrowLeft: [0, -1],
    ArrowRight: [0, 1],
    PageUp: [-page, 0],
    PageDown: [page, 0],
    Home: far(-Infinity),
    End: far(Infinity),
  }[key];
}

/**
 * An answer as it came. A column's `show` takes the place of its usual text.
 * @param {string} label
 * @param {Rows} answer
 * @param {Record<string, { title?: string, format?: string | null, show?: (value: Value) => string }>} looks
 * @returns {Content}
 */
export function answerGrid(label, { columns, rows }, looks = {}) {
  const shown = columns.map(({ name, type }, place) => {
    const look = Object.hasOwn(looks, name) ? looks[name] : {};
    // A whole number may be a year or an id.
    const usual = formatter({
      type: type === "int" && !look.format ? "text" : type,
      format: look.format,
    });
    const show = (/** @type {Value} */ value) =>
      value === null ? "" : (look.show ?? usual)(value);
    const title = look.title ?? name;
    const lengths = rows.slice(0, MEASURED_ROWS).map((row) => show(row[place]).length);
    if (isNumeric(type))
      lengths.push(
        widest(
          rows.map((row) => row[place]),
          show,
        ),
      );
    const width = Math.min(60, Math.max(title.length, ...lengths) + 1);
    return { title, type, show, width, kind: isNumeric(type) && "number" };
  });
  const head = shown.map(({ title, type, kind }) =>
    h("th", { scope: "col", class: kind, title: type }, title),
  );
  /** @param {number} index */
  const row = (index) => {
    const cells = shown.map(({ show, kind }, place) => {
      const value = rows[index][place];
      const title = typeof value !== "object" && String(value);
      return h("td", { class: value === null ? "null" : kind, title }, show(value));
    });
    return h("tr", { key: index }, cells);
  };
  return grid({
    label,
    widths: shown.map((own) => own.width),
    head: [h("tr", {}, head)],
    count: rows.length,
    row,
  });
}

/**
 * The length of the longest of these numbers, which is one at either end or nearest to zero.
 * @param {(Value | undefined)[]} values
 * @param {(value: Value) => string} show
 */
export function widest(values, show) {
  let [least, most, smallest] = [0, 0, Infinity];
  for (const value of values.map(Number).filter(Number.isFinite)) {
    [least, most] = [Math.min(least, value), Math.max(most, value)];
    if (value !== 0 && Math.abs(value) < Math.abs(smallest)) smallest = value;
  }
  const others = values.find((value) => typeof value === "string") ?? 0;
  return Math.max(
    ...[least, most, smallest === Infinity ? 0 : smallest, others].map((own) => show(own).length),
  );
}
