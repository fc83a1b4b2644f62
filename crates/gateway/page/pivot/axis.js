// The rows or the columns of a pivot: a tree of members, of which some are open.
//
// Slices are never added together, so slicers come first, as one step, and leave no total.

/** @import { Item, Path } from "../types.js" */
/** @import { Scope } from "./scope.js" */

import { memberText } from "../parts/format.js";

/**
 * @typedef {object} Axis
 * @property {Item[]} levels
 * @property {number} top how many levels the first step has
 * @property {boolean} hasTotal
 */

/**
 * The members, `depth` levels down, that are under one other. It is what one query gives.
 * @typedef {{ under: Path, depth: number }} Group
 */

/** @typedef {{ path: Path, key: string, isOpen: boolean, canOpen: boolean, isCut?: boolean }} Node */

/** @param {Path} path */
export const keyOf = (path) => JSON.stringify(path);

/**
 * @param {Path} path
 * @param {Path} start
 */
export const startsWith = (path, start) =>
  start.length <= path.length && start.every((member, place) => member === path[place]);

/**
 * @param {Scope} scope
 * @param {string[]} names
 * @returns {Axis}
 */
export function axisOf(scope, names) {
  const all = [...new Set(names)].map(scope.level);
  const firstOf = (/** @type {Item} */ level) =>
    all.find((own) => scope.slicerOf(own) === scope.slicerOf(level));
  const slicers = all.filter((level) => scope.slicerOf(level) && firstOf(level) === level);
  const levels = [...new Set([...slicers, ...all])];
  return {
    levels,
    top: Math.min(levels.length, slicers.length || 1),
    hasTotal: slicers.length === 0,
  };
}

/**
 * @param {Axis} axis
 * @param {Path[]} open
 * @returns {Group[]}
 */
export function groupsOf({ levels, top, hasTotal }, open) {
  const keys = new Set(open.map(keyOf));
  /** @type {(path: Path) => boolean} */
  const isReached = (path) =>
    path.length === top || (keys.has(keyOf(path.slice(0, -1))) && isReached(path.slice(0, -1)));
  const shown = open.filter(
    (path) => path.length >= top && path.length < levels.length && isReached(path),
  );
  return [
    ...(hasTotal ? [{ under: [], depth: 0 }] : []),
    ...(top > 0 ? [{ under: [], depth: top }] : []),
    ...shown.map((under) => ({ under, depth: under.length + 1 })),
  ];
}

/**
 * Each member before those under it.
 * @param {Axis} axis
 * @param {Map<string, { paths: Path[], isCut: boolean }>} children by their parent's key
 * @returns {Node[]}
 */
export function nodesOf(axis, children) {
  /** @type {(path: Path) => Node[]} */
  const from = (path) => {
    const key = keyOf(path);
    const own = children.get(key);
    const node = {
      path,
      key,
      isOpen: own !== undefined,
      canOpen: path.length > 0 && path.length < axis.levels.length,
    };
    return [
      ...(path.length > 0 || axis.hasTotal ? [node] : []),
      ...(own?.paths.flatMap(from) ?? []),
      ...(own?.isCut ? [{ ...node, key: `${key}…`, isCut: true }] : []),
    ];
  };
  return from([]);
}

/**
 * @param {Axis} axis
 * @param {Path} path
 */
export function labelOf({ levels, top }, path) {
  const texts = path.map((member, place) => memberText(member, levels[place]));
  return path.length === 0 ? "Total" : texts.slice(path.length === top ? 0 : -1).join(" · ");
}

/**
 * How many steps down a member is, from 0 for the first.
 * @param {Axis} axis
 * @param {Path} path
 */
export const stepOf = (axis, path) => Math.max(0, path.length - axis.top);

/**
 * @param {Path[]} open
 * @param {Node} node
 */
export function toggled(open, { path, isOpen }) {
  const others = open.filter((own) => !startsWith(own, path));
  return isOpen ? others : [...others, path];
}
