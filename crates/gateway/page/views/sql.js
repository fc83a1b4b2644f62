// The SQL console.

/** @import { Answer, Content, Place, Screen, Table } from "../types.js" */

import { button, form, hint, problem, warnings } from "../parts/controls.js";
import { h } from "../parts/dom.js";
import { exportButtons } from "../parts/export.js";
import { counted } from "../parts/format.js";
import { answerGrid } from "../parts/grid.js";
import { quoted } from "../pivot/scope.js";
import { ask, settled } from "../shell/api.js";
import { app, go } from "../shell/app.js";

const editor = () => /** @type {HTMLTextAreaElement} */ (document.querySelector("textarea"));

/** What was typed over a query and not yet run, which outlives a visit to another view. */
let draft = { over: "", text: "" };

/**
 * @param {Place} place
 * @param {AbortSignal} signal
 * @returns {Promise<Screen>}
 */
export async function loadSql({ q, at, branch }, signal) {
  const began = performance.now();
  /** @type {Answer | Error | null} */
  const answer = q ? await settled(ask("sql", { at, branch }, { signal, body: q })) : null;
  const ms = Math.round(performance.now() - began);
  const read = answer && "version" in answer ? answer.version : at;
  // A role with a row filter cannot list the tables.
  /** @type {{ tables: Table[], version: string } | Error} */
  const listed = await settled(ask("tables", { at: read }, { signal }));
  const { tables, version } = listed instanceof Error ? { tables: [], version: read } : listed;

  /** @returns {Content} */
  const result = () => {
    if (!answer)
      return hint("Write a query, or click a table's name for its first rows. Queries only read.");
    if (answer instanceof Error) return problem(answer);
    return [
      h(
        "div",
        { key: "about", class: "toolbar" },
        h("span", {}, `${counted(answer.rows.length, "row")} in ${ms} ms`),
        h(
          "span",
          { class: "end" },
          exportButtons("query", "sql", { at: version, branch }, { body: q }),
        ),
      ),
      warnings(answer.warnings ?? []),
      answerGrid("Answer", answer),
    ];
  };
  /** @param {Place} now */
  const draw = (now) => [
    h(
      "aside",
      { key: "tables", class: "side", "aria-label": "Tables" },
      h("h2", {}, "Tables"),
      tables.map(outline),
      listed instanceof Error && hint(`They cannot be listed: ${listed.message}`),
    ),
    h("section", { key: "sql", class: "sheet" }, queryForm(now.q), result()),
  ];
  return { version, title: "SQL", draw };
}

/** @param {string} q */
function queryForm(q) {
  const run = () => {
    draft = { over: "", text: "" };
    go({ q: editor().value.trim() });
  };
  const oninput = () => {
    draft = { over: q, text: editor().value };
  };
  const onkeydown = (/** @type {KeyboardEvent} */ event) =>
    void (event.key === "Enter" && (event.ctrlKey || event.metaKey) && run());
  // A query that the address no longer holds is cancelled.
  const stop = () => {
    draft = { over: "", text: editor().value };
    go({ q: "" });
  };
  const placeholder = "SELECT desk, value_at_risk(sum(pnl), 0.99) FROM trades GROUP BY desk";
  return form(
    run,
    { class: "console" },
    h("textarea", {
      "aria-label": "Query",
      rows: 6,
      spellcheck: "false",
      placeholder,
      value: draft.over === q ? draft.text : q,
      oninput,
      onkeydown,
      mounted: () => editor().focus(),
    }),
    h(
      "div",
      {},
      h("button", { class: "primary" }, "Run"),
      app.isBehind && q && button("Stop", stop),
      h("span", { class: "hint" }, "Ctrl + Enter"),
    ),
  );
}

/** @param {Table} table */
function outline({ name: table, columns }) {
  return h(
    "section",
    { key: table },
    button(table, () => go({ q: `SELECT * FROM ${quoted(table)} LIMIT 100` }), {
      class: "attribute",
      title: "Show its first rows",
    }),
    h(
      "div",
      { class: "columns" },
      columns.map(({ name, type }) =>
        h("div", {}, h("span", {}, name), h("span", { class: "count" }, type)),
      ),
    ),
  );
}
