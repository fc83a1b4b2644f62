// The page's loop: an address is loaded into a screen, which is drawn, and loaded again after a write.
//
// Invariant: a screen takes the place of the last only when all its parts have come, so two
// versions are never on show together.

/** @import { Content, Place, Screen, View } from "../types.js" */

import { patch } from "../parts/dom.js";
import { read, START, write } from "./address.js";
import { Problem, token, versions } from "./api.js";

/** After a write, the page rests for this long, or for twice what its last load took. */
const LEAST_REST_MS = 300;
const RECONNECT_MS = 2000;

export const app = {
  /** @type {Place} */
  place: START,
  /** @type {Screen | null} */
  screen: null,
  /** Why there is no screen. @type {Error | null} */
  failure: null,
  /** Whether the screen is of an earlier place than the address. */
  isBehind: false,
  /** The store's version, or "" while the server is not heard. */
  latest: "",
  isOffline: false,
  /** Of work beside the screen. @type {string | Error} */
  notice: "",
};

/** @type {Record<string, View>} */
let views = {};
/** @type {() => Content} */
let frame = () => null;
/** @type {AbortController | null} */
let loading = null;
let listening = new AbortController();
let [restUntil, timer, isWritten, isLost] = [0, 0, false, false];

/**
 * @param {Record<string, View>} all
 * @param {() => Content} draw
 */
export function start(all, draw) {
  [views, frame] = [all, draw];
  addEventListener("popstate", arrive);
  addEventListener("resize", redraw);
  // A browser has only six connections to a server, so a hidden tab gives up its own.
  document.addEventListener("visibilitychange", listen);
  arrive();
}

export function redraw() {
  patch(/** @type {Element} */ (document.getElementById("app")), frame());
}

/** @param {Partial<Place>} change */
export function go(change) {
  app.place = { ...app.place, cube: app.place.cube || (app.screen?.cube ?? ""), ...change };
  if (write(app.place) !== (location.hash || "#")) history.pushState(null, "", write(app.place));
  [app.isBehind, isLost] = [true, false];
  reload();
}

function arrive() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (given.has("token")) {
    token.set(given.get("token") ?? "");
    given.delete("token");
    history.replaceState(null, "", `#${given}`);
  }
  try {
    [app.place, app.isBehind, isLost] = [read(given), true, false];
    reload();
  } catch (error) {
    loading?.abort();
    [loading, isLost, app.place] = [null, true, START];
    show(null, /** @type {Error} */ (error));
  }
}

export async function reload() {
  if (isLost) return;
  loading?.abort();
  clearTimeout(timer);
  const [own, began, { place }] = [new AbortController(), performance.now(), app];
  [loading, isWritten] = [own, false];
  redraw();
  const view = Object.hasOwn(views, place.view) ? views[place.view] : views.pivot;
  const outcome = await view(place, own.signal).catch((/** @type {Error} */ error) => error);
  if (own.signal.aborted) return;
  loading = null;
  restUntil = performance.now() + Math.max(LEAST_REST_MS, 2 * (performance.now() - began));
  if (outcome instanceof Error) {
    own.abort();
    if (!(outcome instanceof Problem)) console.error(outcome);
    // Figures that were right stay, marked as such, while the server is away.
    const isAway = outcome instanceof Problem && outcome.status === 0;
    show(isAway && !app.isBehind ? app.screen : null, outcome);
  } else {
    show(outcome, null);
    if (outcome.staleMs) timer = setTimeout(reload, outcome.staleMs);
  }
  if (!app.latest && !app.isOffline) listen();
  follow();
}

/**
 * @param {Screen | null} screen
 * @param {Error | null} failure
 */
function show(screen, failure) {
  Object.assign(app, { screen, failure, isBehind: false });
  document.title = screen ? `${screen.title} · cellcube` : "cellcube";
  redraw();
}

export const needsToken = () => app.failure instanceof Problem && app.failure.status === 401;

function follow() {
  const isDue = isWritten && (app.failure || (!app.place.at && app.screen?.version !== app.latest));
  if (loading || !isDue) return;
  clearTimeout(timer);
  timer = setTimeout(reload, restUntil - performance.now());
}

async function listen() {
  listening.abort();
  listening = new AbortController();
  const { signal } = listening;
  if (document.hidden || needsToken())
    return void Object.assign(app, { latest: "", isOffline: false });
  try {
    for await (const version of versions(signal)) {
      [app.latest, app.isOffline, isWritten] = [version, false, true];
      redraw();
      follow();
    }
  } catch (error) {
    if (error instanceof Problem && error.status === 401) show(null, error);
  }
  if (signal.aborted) return;
  [app.latest, app.isOffline] = ["", !needsToken()];
  redraw();
  setTimeout(() => signal.aborted || listen(), RECONNECT_MS);
}

/**
 * Says what is being done, and then why it failed, if it did.
 * @param {string} notice
 * @param {() => Promise<unknown>} work
 */
export async function attempt(notice, work) {
  app.notice = notice;
  redraw();
  app.notice = await work().then(
    () => "",
    (/** @type {Error} */ error) => error,
  );
  redraw();
}
