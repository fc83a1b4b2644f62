// Buttons, fields and messages that every view uses.

/** @import { Content, Props } from "../types.js" */

import { h } from "./dom.js";

/**
 * @param {Content} text
 * @param {() => unknown} onclick
 * @param {Props} props
 */
export const button = (text, onclick, props = {}) =>
  h("button", { type: "button", onclick, ...props }, text);

/**
 * @param {string} sign
 * @param {string} label
 * @param {() => unknown} onclick
 */
export const iconButton = (sign, label, onclick) =>
  button(sign, onclick, { key: sign, class: "icon", "aria-label": label, title: label });

/** @param {Event} event */
export const typed = (event) => /** @type {HTMLInputElement} */ (event.target).value;

/**
 * @param {string} label
 * @param {string} value
 * @param {string[][]} choices each a value, its text, and perhaps its group
 * @param {(value: string) => unknown} choose
 */
export function select(label, value, choices, choose) {
  const groups = [...Map.groupBy(choices, (choice) => choice[2] ?? "")].map(([group, own]) => {
    const options = own.map(([key, text]) => h("option", { key, value: key }, text));
    return group ? h("optgroup", { key: group, label: group }, options) : options;
  });
  const onchange = (/** @type {Event} */ event) => choose(typed(event));
  return h("select", { key: label, "aria-label": label, value, onchange }, groups);
}

/**
 * Its text is handed over on Enter, or when it is left.
 * @param {string} label
 * @param {string} value
 * @param {(value: string) => unknown} take
 * @param {Props} props
 */
export function field(label, value, take, props = {}) {
  const onchange = (/** @type {Event} */ event) => take(typed(event).trim());
  return h("input", {
    key: label,
    "aria-label": label,
    spellcheck: "false",
    value,
    onchange,
    ...props,
  });
}

/**
 * @param {string} text
 * @param {Content} control
 */
export const labelled = (text, control) =>
  h("label", { key: text, class: "labelled" }, h("span", {}, text), control);

/**
 * @param {() => unknown} submit
 * @param {Props} props
 * @param {...Content} content
 */
export function form(submit, props, ...content) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    submit();
  };
  return h("form", { onsubmit, ...props }, content);
}

/**
 * @param {Error} error
 * @param {...Content} remedies
 */
export const problem = (error, ...remedies) =>
  h(
    "div",
    { key: "problem", class: "problem", role: "alert" },
    h("p", {}, sentence(error.message)),
    remedies,
  );

/** @param {Iterable<string>} texts */
export const warnings = (texts) =>
  [...new Set(texts)].map((text) => h("p", { key: text, class: "warning" }, sentence(text)));

/** @param {...Content} content */
export const hint = (...content) => h("p", { class: "hint" }, content);

/** @param {string} text */
const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
