// The dialog in which a version, a tag or a branch is picked: to show, or to compare with.

/** @import { Commit, Content, Place } from "../types.js" */

import { button, form, hint, iconButton } from "../parts/controls.js";
import { h } from "../parts/dom.js";
import { localTime, whole } from "../parts/format.js";
import { ask, Problem } from "./api.js";
import { app, go, redraw } from "./app.js";

const COMMITS = 50;

/** @typedef {{ name: string, message?: string | null, version?: string }} Named */
/** @typedef {[{ tags: Named[] }, { branches: Named[] }, { commits: Commit[] }]} Lists */

/** @type {{ purpose: "at" | "from", dates: string[], lists: Lists | Error | null } | null} */
let asking = null;

/**
 * @param {"at" | "from"} purpose
 * @param {string[]} dates business dates to offer too
 */
export async function chooseMoment(purpose, dates = []) {
  asking = { purpose, dates, lists: null };
  const own = asking;
  redraw();
  const log = { limit: COMMITS, branch: purpose === "at" ? app.place.branch : "" };
  const lists = /** @type {Promise<Lists>} */ (
    Promise.all([ask("tags"), ask("branches"), ask("log", log)])
  );
  own.lists = await lists.catch((/** @type {Error} */ error) => error);
  redraw();
}

const dialog = () => /** @type {HTMLDialogElement} */ (document.querySelector("dialog"));

/** @param {Partial<Place>} change */
function pick(change) {
  dialog().close();
  go(change);
}

export function momentsDialog() {
  if (!asking) return null;
  const { purpose, dates, lists } = asking;
  const title = purpose === "at" ? "Show the store as it was" : "Compare with";
  const onclose = () => {
    asking = null;
    redraw();
  };
  const input = () => /** @type {HTMLInputElement} */ (dialog().querySelector("input"));
  const mounted = () => {
    dialog().showModal();
    input().focus();
  };
  const words = `${purpose === "at" ? "A" : "A date, a branch, a"} version, a tag, or a time such as 2026-03-02T18:00:00Z`;
  return h(
    "dialog",
    { "aria-label": title, onclose, mounted },
    h(
      "div",
      { class: "line" },
      h("h1", {}, title),
      iconButton("×", "Close", () => dialog().close()),
    ),
    form(
      () => pick({ [purpose]: input().value.trim() }),
      { class: "line" },
      h("input", { "aria-label": words, placeholder: words, required: true }),
      h("button", {}, purpose === "at" ? "Show" : "Compare"),
    ),
    group(
      "Business dates",
      dates.map((from) => button(from, () => pick({ from }))),
    ),
    lists instanceof Problem && lists.status === 403
      ? hint("Your role does not list the history. Type a tag, a version or a time above.")
      : lists instanceof Error
        ? hint(`The history cannot be listed: ${lists.message}`)
        : lists
          ? choices(purpose, lists)
          : hint("Loading…"),
  );
}

/**
 * @param {"at" | "from"} purpose
 * @param {Lists} lists
 */
function choices(purpose, [{ tags }, { branches }, { commits }]) {
  const all = branches.length > 0 || purpose === "at" ? [{ name: "main" }, ...branches] : [];
  const others = all.filter(
    ({ name }) => purpose === "at" || name !== (app.place.branch || "main"),
  );
  const branch = (/** @type {Named} */ { name, message }) =>
    button(
      name,
      () =>
        pick(purpose === "at" ? { branch: name === "main" ? "" : name, at: "" } : { from: name }),
      { title: message },
    );
  const tag = (/** @type {Named} */ { name, version }) =>
    button(name, () => pick(purpose === "at" ? { at: name, branch: "" } : { from: name }), {
      title: version,
    });
  const commit = (/** @type {Commit} */ own) => {
    const counts = /** @type {const} */ (["added", "changed", "removed"]).flatMap((kind) =>
      own[kind] ? [`${whole(own[kind])} ${kind}`] : [],
    );
    const what = [
      `${own.source} ${own.table ?? ""}`.trim(),
      ...counts,
      own.message,
      own.author && `by ${own.author}`,
    ];
    const text = [
      h("time", {}, localTime(own.time)),
      h("span", {}, what.filter(Boolean).join(" · ")),
      h("code", {}, own.version),
    ];
    return button(text, () => pick({ [purpose]: own.version }), { class: "commit" });
  };
  return [
    group(purpose === "at" ? "The latest of a branch" : "Branches", others.map(branch)),
    group("Tags", tags.map(tag)),
    group("Just after a commit", commits.map(commit)),
  ];
}

/**
 * @param {string} title
 * @param {Content[]} buttons
 */
const group = (title, buttons) =>
  buttons.length > 0 &&
  h("section", { key: title }, h("h2", {}, title), h("div", { class: "choices" }, buttons));
