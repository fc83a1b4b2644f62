// Which levels and measures a pivot has, where the address does not say.

/** @import { Item } from "../types.js" */
/** @import { Scope } from "./scope.js" */

import { isNumeric } from "../parts/format.js";
import { axisOf } from "./axis.js";

const SAMPLE_ROWS = 1000;
const USUAL_MEASURES = 3;
/** For a cube whose measures are all vectors. @type {Item} */
const COUNT = { name: "count(*)", title: "Rows", type: "int", format: null };

/** Rows that were guessed stay for as long as the page does, whatever is loaded. @type {Map<string, string[]>} */
const guessed = new Map();

/** @typedef {ReturnType<typeof layoutOf>} Layout */

/**
 * Makes the cube's lists those that a pivot can use: each key of a map is a level, and no vector is a figure.
 * @param {Scope} scope
 */
export async function adapt(scope) {
  const { cube } = scope;
  const attributes = cube.levels.filter((level) => level.type === "map").map((level) => level.name);
  cube.levels = cube.levels.filter((level) => level.type !== "map");
  for (const level of cube.levels) {
    const [name, part] = level.name.split(".");
    const whole = cube.levels.find((own) => own.name === name && /^(date|time)/.test(own.type));
    if (part && whole) level.title = `${whole.title} (${part})`;
  }
  const figures = cube.measures.filter((measure) => !/\[\]|list|map/.test(measure.type));
  cube.measures = figures.length > 0 ? figures : [COUNT];
  if (attributes.length > 0) {
    const { rows } = await scope.ask("facets", { attributes, limit: 1, param: [] });
    // These signs would be read as those of a list of levels.
    const names = rows.map(([name]) => String(name)).filter((name) => !/[,=()[\]'"]/.test(name));
    cube.levels.push(...names.map((name) => ({ name, title: name, type: "text", format: null })));
  }
  if (scope.place.rows === null && cube.hierarchies.length === 0 && !guessed.has(cube.name)) {
    guessed.set(cube.name, await guessRows(scope));
  }
}

/**
 * The first two columns of text whose values repeat, and then the key.
 * @param {Scope} scope
 */
async function guessRows(scope) {
  const { levels, key } = scope.cube;
  const isPlain = (/** @type {Item} */ level) =>
    !level.name.includes(".") && !scope.slicerOf(level);
  const texts = levels
    .filter((level) => level.type === "text" && isPlain(level))
    .map((level) => level.name);
  const columns = texts.filter((name) => key.length > 1 || !key.includes(name)).slice(0, 16);
  const { rows } =
    columns.length > 0
      ? await scope.ask("rows", { columns, limit: SAMPLE_ROWS, param: [] })
      : { rows: [] };
  const repeating = columns.filter(
    (_, place) => new Set(rows.map((row) => row[place])).size <= 0.7 * rows.length,
  );
  const names = [...new Set([...repeating.slice(0, 2), ...key])];
  return names.length > 0 ? names : columns.slice(0, 1);
}

/**
 * @param {Scope} scope
 * @param {import("../types.js").Place} place
 */
export function layoutOf(scope, place) {
  const { cube } = scope;
  const columns = place.columns ?? [];
  const rows = place.rows ?? cube.hierarchies[0]?.levels ?? guessed.get(cube.name) ?? [];
  return {
    rows: axisOf(
      scope,
      rows.filter((name) => !columns.includes(name)),
    ),
    columns: axisOf(scope, columns),
    measures: place.measures?.map(scope.measure) ?? usualMeasures(cube.measures),
  };
}

/**
 * A table's own measures have a mean, a least and a greatest of every number, which can wait.
 * @param {Item[]} all
 */
function usualMeasures(all) {
  const isMinor = (/** @type {Item} */ own) =>
    own.title === own.name && /_(avg|min|max)$/.test(own.name);
  const [first, ...rest] = all.filter(
    (own, place) => place === 0 || (isNumeric(own.type) && !isMinor(own)),
  );
  return [first, ...rest.filter((own) => own.risk), ...rest.filter((own) => !own.risk)].slice(
    0,
    USUAL_MEASURES,
  );
}
