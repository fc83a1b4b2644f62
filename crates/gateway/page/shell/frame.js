// What surrounds every view: the tabs, the version, and what is shown in place of a screen.

import { button, form, hint, iconButton, problem } from "../parts/controls.js";
import { h } from "../parts/dom.js";
import { START, write } from "./address.js";
import { Problem, token } from "./api.js";
import { app, go, needsToken, redraw, reload } from "./app.js";
import { chooseMoment, momentsDialog } from "./moments.js";

const TABS = { pivot: "Pivot", sql: "SQL", status: "Status", load: "Load a file" };
const THEME = "cellcube.theme";

export function frame() {
  const { place, screen, isBehind, notice } = app;
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
  const tabs = Object.entries(TABS).map(([view, text]) =>
    h(
      "a",
      { href: write({ ...place, view }), "aria-current": place.view === view && "page" },
      text,
    ),
  );
  return [
    h(
      "header",
      {},
      h(
        "a",
        { class: "brand", href: "#" },
        h("img", { src: "page/icon.svg", alt: "" }),
        "cellcube",
      ),
      h("nav", { "aria-label": "Views" }, tabs),
      h("div", { class: "moment" }, !needsToken() && moment(), themeButton()),
    ),
    h("main", { "aria-busy": String(isBehind) }, screen ? screen.draw(place) : absence()),
    momentsDialog(),
    h(
      "div",
      { class: "notice", role: "status" },
      notice instanceof Error
        ? problem(notice, button("Close", closeNotice))
        : notice && h("p", {}, notice),
    ),
  ];
}

function closeNotice() {
  app.notice = "";
  redraw();
}

function moment() {
  const { place, screen, latest, isOffline } = app;
  const version = screen?.version ?? "";
  const isNamed = place.at && place.at !== version;
  const [state, text] = isOffline
    ? ["offline", "No connection; trying again"]
    : place.at
      ? ["paused", latest && latest !== version ? "Paused; there is newer data" : "Paused"]
      : ["live", "Live"];
  return [
    h("span", { key: "state", class: `state ${state}`, role: "status" }, text),
    place.at
      ? button("Resume", () => go({ at: "" }), { key: "pause" })
      : button("Pause", () => go({ at: version }), { key: "pause", disabled: !version }),
    place.branch &&
      h(
        "span",
        { key: "branch", class: "chip strong" },
        `Branch ${place.branch}`,
        iconButton("×", "Back to main", () =>
          go({ branch: "", from: place.from === "main" ? "" : place.from }),
        ),
      ),
    button(
      ["Version ", h("code", {}, isNamed ? place.at : version), " ▾"],
      () => chooseMoment("at"),
      {
        key: "version",
        title: "Pick a past version, a tag or a branch",
      },
    ),
    token.get() && button("Sign out", () => signIn(""), { key: "out" }),
  ];
}

function themeButton() {
  return iconButton("◐", "Switch between light and dark", () => {
    const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const next = (localStorage.getItem(THEME) ?? usual) === "dark" ? "light" : "dark";
    if (next === usual) localStorage.removeItem(THEME);
    else localStorage.setItem(THEME, next);
    redraw();
  });
}

/** @param {string} secret */
function signIn(secret) {
  token.set(secret);
  location.reload();
}

function absence() {
  const { failure, place } = app;
  if (needsToken()) return tokenForm();
  if (!failure || app.isBehind)
    return h("div", { key: "absence", class: "card" }, hint("Loading…"));
  const remedies = [
    failure instanceof Problem && button("Try again", reload),
    (place.at || place.branch) &&
      button("Go to the latest of main", () => go({ at: "", branch: "" })),
    button("Start afresh", () => go(START)),
  ];
  return h("div", { key: "absence", class: "card" }, problem(failure, remedies));
}

function tokenForm() {
  const input = () => /** @type {HTMLInputElement} */ (document.getElementById("token"));
  return form(
    () => signIn(input().value.trim()),
    { class: "card" },
    h("h1", {}, "This server needs a token"),
    hint(
      "Whoever runs it can make you one with ",
      h("code", {}, "cellcube token add NAME"),
      ". It is kept until this tab is closed.",
    ),
    token.get() && app.failure && problem(app.failure),
    h(
      "div",
      { class: "line" },
      h("input", {
        id: "token",
        type: "password",
        "aria-label": "Token",
        autocomplete: "off",
        required: true,
        mounted: () => input().focus(),
      }),
      h("button", { class: "primary" }, "Open"),
    ),
  );
}
