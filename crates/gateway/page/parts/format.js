// Values as people read them. A model's format gives the same text here as in the shell.

/** @import { Member, Value } from "../types.js" */

const SHOWN_ITEMS = 4;
const WHOLE = new Intl.NumberFormat("en-US");
const LARGE = new Intl.NumberFormat("en-US", {
  minimumFractionDigits: 2,
  maximumFractionDigits: 2,
});
const SMALL = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 6 });
const SHORT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {string} type */
export const isNumeric = (type) => /^(int|float|decimal)/.test(type);

/** @param {number | string} count */
export const whole = (count) => WHOLE.format(/** @type {number} */ (count));

/** @param {number} number */
export const short = (number) => SHORT.format(number + 0);

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(count || 1) / 10));
  return `${(count / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {string} instant */
export const localTime = (instant) =>
  new Date(instant).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {Value} value */
export const toMember = (value) => (value === null ? null : String(value));

/**
 * @param {Member} member
 * @param {{ type: string, format: string | null }} level
 */
export function memberText(member, level) {
  if (member === null) return "(none)";
  if (level.format && isNumeric(level.type)) return formatter(level)(member);
  return member || "(empty)";
}

/** @type {Map<string, (digits: string) => string>} */
const formats = new Map();

/**
 * A null is shown as nothing.
 * @param {{ type: string, format?: string | null }} item
 * @returns {(value: Value | undefined) => string}
 */
export function formatter({ type, format }) {
  if (format && !formats.has(format)) formats.set(format, spreadsheet(format));
  const own = formats.get(format ?? "");
  return (value) => {
    if (value === null || value === undefined) return "";
    if (!isNumeric(type) || typeof value === "object" || !Number.isFinite(Number(value))) {
      return plain(value);
    }
    if (own) return own(String(value));
    return type === "float" ? rounded(Number(value)) : grouped(String(value));
  };
}

/** @param {string} digits */
const grouped = (digits) => digits.replace(/\d+/, whole);

/** @param {number} number */
function rounded(number) {
  const size = Math.abs(number);
  if (size >= 1e18 || (size > 0 && size < 1e-6)) return number.toExponential(5);
  return (size >= 100 ? LARGE : SMALL).format(number + 0);
}

/**
 * @param {Value} value
 * @returns {string}
 */
function plain(value) {
  if (typeof value !== "object" || value === null) return String(value);
  if (!Array.isArray(value)) {
    return Object.entries(value)
      .map(([key, own]) => `${key}: ${plain(own)}`)
      .join(", ");
  }
  const first = value
    .slice(0, SHOWN_ITEMS)
    .map((own) => (typeof own === "number" ? rounded(own) : plain(own)));
  return `[${first.join("; ")}${value.length > SHOWN_ITEMS ? `; … ${whole(value.length)} in all` : ""}]`;
}

/** @param {string} format such as `$#,##0.00;($#,##0.00)`, which the server has checked */
function spreadsheet(format) {
  const sections = format.split(";").map(section);
  const [positive, negative] = [sections[0], sections.at(1)];
  return (/** @type {string} */ digits) => {
    const size = digits.replace(/^-/, "");
    const isNegative = size !== digits;
    const { text, isZero } = (isNegative && negative ? negative : positive)(size);
    if (isZero) return positive("0").text;
    return isNegative && !negative ? `-${text}` : text;
  };
}

/** @param {string} format */
function section(format) {
  const [, before, pattern, after] = /^([^#0]*)([#0,.]*)(.*)$/s.exec(format) ?? [];
  const scaled = pattern.replace(/,+$/, "");
  const [units, places = ""] = scaled.split(".");
  const shift = (format.includes("%") ? 2 : 0) - 3 * (pattern.length - scaled.length);
  const leastUnits = units.split("0").length - 1;
  const numbers = new Intl.NumberFormat("en-US", {
    useGrouping: units.includes(","),
    minimumIntegerDigits: Math.min(21, Math.max(1, leastUnits)),
    minimumFractionDigits: places.lastIndexOf("0") + 1,
    maximumFractionDigits: places.length,
  });
  return (/** @type {string} */ size) => {
    // As text, the digits are shifted and rounded exactly.
    const [digits, power = "0"] = size.split(/e/i);
    let text = numbers.format(/** @type {`${number}`} */ (`${digits}e${Number(power) + shift}`));
    if (leastUnits === 0) text = text.replace(/^0\./, ".");
    return { text: (before + text + after).replaceAll('"', ""), isZero: !/[1-9]/.test(text) };
  };
}

/**
 * The ascending order of a type's values, which are not null.
 * @param {string} type
 * @returns {(one: Value, other: Value) => number}
 */
export function ascending(type) {
  const key = isNumeric(type) ? Number : String;
  return (one, other) => {
    const [a, b] = [key(one), key(other)];
    return a < b ? -1 : a > b ? 1 : 0;
  };
}
