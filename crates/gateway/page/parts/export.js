// Saves an answer as a file for a spreadsheet.

/** @import { Answer, Query, Value } from "../types.js" */

import { readJson, request } from "../shell/api.js";
import { attempt } from "../shell/app.js";
import { button } from "./controls.js";
import { h } from "./dom.js";
import { isNumeric } from "./format.js";

const MAX_EXPORT_BYTES = 256 << 20;

/**
 * @param {string} name of the file, without its ending
 * @param {string} route
 * @param {Query} query
 * @param {{ body?: string, fixed?: Record<string, string> }} [more] `fixed` is what holds for every row
 */
export function exportButtons(name, route, query, { body, fixed = {} } = {}) {
  const ask = (/** @type {string} */ format) => request(route, { ...query, format }, { body });
  const makers = {
    CSV: async () => csv(await readJson(await ask("json"), MAX_EXPORT_BYTES), fixed),
    xlsx: async () => (await ask("xlsx")).blob(),
  };
  const buttons = Object.entries(makers).map(([kind, make]) => {
    const run = async () => save(`${name}.${kind.toLowerCase()}`, await make());
    return button(kind, () => attempt(`Making the ${kind} file…`, run), {
      "aria-label": `Export as ${kind}`,
    });
  });
  return h("span", { key: "export", class: "joined" }, h("span", {}, "Export"), buttons);
}

/**
 * The server's own CSV is for programs. This one has a mark by which spreadsheets know UTF-8, and
 * an apostrophe before any text that they would run as a formula.
 * @param {Answer} answer
 * @param {Record<string, string>} fixed each becomes a last column
 */
function csv({ columns, rows }, fixed) {
  /** @type {(value: Value, type: string) => string} */
  const text = (value, type) => {
    const own =
      typeof value === "object" ? (value === null ? "" : JSON.stringify(value)) : String(value);
    const safe = !isNumeric(type) && /^\s*[=+\-@]|^[\t\r]/.test(own) ? `'${own}` : own;
    return /[",;\t\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
  };
  const head = [...columns.map((own) => own.name), ...Object.keys(fixed)].map((own) =>
    text(own, "text"),
  );
  const end = Object.values(fixed).map((own) =>
    text(own, Number.isFinite(Number(own)) ? "float" : "text"),
  );
  const lines = rows.map((row) => [
    ...row.map((value, place) => text(value, columns[place].type)),
    ...end,
  ]);
  return new Blob(["\uFEFF", ...[head, ...lines].map((line) => `${line.join(",")}\r\n`)], {
    type: "text/csv",
  });
}

/**
 * @param {string} download
 * @param {Blob} content
 */
function save(download, content) {
  const href = URL.createObjectURL(content);
  Object.assign(document.createElement("a"), { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
