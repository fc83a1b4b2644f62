// Which figures have moved since the last version that was on show.

/** @import { Scope } from "./scope.js" */
/** @import { Sheet } from "./sheet.js" */

import { keyOf } from "./axis.js";

/** As long as `.up` and `.down` take to fade. */
const MARK_MS = 4000;

/** @typedef {{ way: string, time: number, count: number }} Move */

/** @type {{ question: string, version: string, sheet: Sheet, moves: Map<string, Move> } | null} */
let last = null;

/**
 * Gives the function that gives a cell's classes.
 * @param {Scope} scope
 * @param {Sheet} sheet
 * @returns {(row: string, column: string, reading: number) => string}
 */
export function markMoves(scope, sheet) {
  const { place, version, cube } = scope;
  const question = JSON.stringify([
    cube.name,
    place.branch,
    place.from,
    place.parameters,
    scope.where(),
    sheet.layout,
  ]);
  const before = last?.question === question ? last : null;
  const isFresh = (/** @type {Move} */ move) => performance.now() - move.time < MARK_MS;
  const moves = new Map([...(before?.moves ?? [])].filter(([, move]) => isFresh(move)));
  if (before && before.version !== version) compare(before.sheet, sheet, moves);
  last = { question, version, sheet, moves };
  return (row, column, reading) => {
    const move = moves.get(row + column + reading);
    // A fading starts afresh only if its name changes.
    return move && isFresh(move) ? `moved ${move.way} ${move.count % 2 ? "odd" : "even"}` : "";
  };
}

/**
 * A figure has moved if it reads differently, since the last digits of a sum of floats come and go.
 * @param {Sheet} before
 * @param {Sheet} after
 * @param {Map<string, Move>} moves
 */
function compare(before, after, moves) {
  const time = performance.now();
  const [rows, columns] = /** @type {const} */ (["rows", "columns"]).map((axis) => {
    const open = new Set(before[axis].filter((node) => node.isOpen).map((node) => node.key));
    return after[axis].filter(
      ({ path }) => path.length <= after.layout[axis].top || open.has(keyOf(path.slice(0, -1))),
    );
  });
  for (const row of rows) {
    for (const column of columns) {
      const [old, now] = [before, after].map(
        (sheet) => sheet.cells.get(row.key)?.get(column.key) ?? [],
      );
      after.readings.forEach(({ show }, place) => {
        if (old[place] === now[place] || show(old[place]) === show(now[place])) return;
        const key = row.key + column.key + place;
        const way = Number(now[place] ?? 0) < Number(old[place] ?? 0) ? "down" : "up";
        moves.set(key, { way, time, count: (moves.get(key)?.count ?? 0) + 1 });
      });
    }
  }
}
