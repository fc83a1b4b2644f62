// The place, as the fragment of the page's URL, which no server or proxy sees.

/** @import { Place } from "../types.js" */

/** @type {Readonly<Place>} */
export const START = {
  view: "pivot",
  at: "",
  branch: "",
  cube: "",
  rows: null,
  columns: null,
  measures: null,
  open: [],
  openColumns: [],
  slices: {},
  parameters: {},
  filters: {},
  where: "",
  from: "",
  sort: null,
  figure: null,
  tab: "",
  by: "",
  q: "",
};

/** @typedef {(value: any) => boolean} Check */

/** @type {Check} */
const isText = (value) => typeof value === "string";
/** @type {(check: Check) => Check} */
const listOf = (check) => (value) => Array.isArray(value) && value.every(check);
/** @type {(check: Check) => Check} */
const mapOf = (check) => (value) =>
  value?.constructor === Object && Object.values(value).every(check);
const isPath = listOf((member) => member === null || isText(member));

const NAME_LISTS = ["rows", "columns", "measures"];
/** The parts that are written as JSON. @type {Record<string, Check>} */
const CHECKS = {
  open: listOf(isPath),
  openColumns: listOf(isPath),
  slices: mapOf(isText),
  parameters: mapOf(isText),
  filters: mapOf((members) => isPath(members) && members.length > 0),
  sort: (own) => isPath(own?.column) && isText(own.value),
  figure: (own) => isPath(own?.row) && isPath(own.column) && isText(own.measure),
};

/** @param {Place} place */
export function write(place) {
  const pairs = Object.entries(place).flatMap(([name, value]) => {
    if (JSON.stringify(value) === JSON.stringify(Reflect.get(START, name))) return [];
    return [[name, name in CHECKS ? JSON.stringify(value) : String(value)]];
  });
  return `#${new URLSearchParams(pairs)}`.replaceAll("%2C", ",");
}

/**
 * It throws if a part cannot be read, since the figures would be others without it.
 * @param {URLSearchParams} given
 * @returns {Place}
 */
export function read(given) {
  const place = { ...START };
  for (const [name, text] of given) {
    const value = NAME_LISTS.includes(name) ? text.split(",").filter(Boolean) : text;
    const parsed = Object.hasOwn(CHECKS, name) ? parse(text, CHECKS[name]) : value;
    if (!Object.hasOwn(START, name) || parsed === undefined) {
      throw new Error(
        `The part “${name}” of this address cannot be read. It may have been cut short when it was copied.`,
      );
    }
    Reflect.set(place, name, parsed);
  }
  return place;
}

/**
 * @param {string} text
 * @param {Check} check
 */
function parse(text, check) {
  try {
    return [JSON.parse(text)].find(check);
  } catch {
    return undefined;
  }
}
