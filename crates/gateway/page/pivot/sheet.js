// The figures of a pivot: a query for each group of rows with each group of columns.
//
// Nothing is added up here. A VaR is not the sum of its parts, so every subtotal is the server's.

/** @import { Answer, Item, Path, Value } from "../types.js" */
/** @import { Axis, Group } from "./axis.js" */
/** @import { Layout } from "./layout.js" */
/** @import { Scope } from "./scope.js" */

import { ascending, formatter, isNumeric, toMember, whole } from "../parts/format.js";
import { Problem } from "../shell/api.js";
import { groupsOf, keyOf, nodesOf } from "./axis.js";
import { beneath } from "./scope.js";

export const MAX_MEMBERS = 10_000;
const MAX_CELLS = 100_000;
const MAX_COLUMNS = 300;
const MAX_QUERIES = 400;

/**
 * A column under each member: a measure, or one side of its comparison.
 * @typedef {{ name: string, measure: Item, side: string, type: string, show: (value: Value | undefined) => string }} Reading
 */

/** @typedef {Awaited<ReturnType<typeof loadSheet>>} Sheet */

/**
 * @param {Scope} scope
 * @param {Layout} layout
 */
export async function loadSheet(scope, layout) {
  const { place } = scope;
  const [rowGroups, columnGroups] = [
    groupsOf(layout.rows, place.open),
    groupsOf(layout.columns, place.openColumns),
  ];
  if (rowGroups.length * columnGroups.length > MAX_QUERIES) {
    throw new Problem(
      "Too many members are open at once. Close them all, and filter on those that you need.",
      400,
    );
  }
  const blocks = await Promise.all(
    rowGroups.flatMap((row) =>
      columnGroups.map(async (column) => ({
        row,
        column,
        ...(await loadBlock(scope, layout, row, column)),
      })),
    ),
  );
  const first = blocks[0];
  const readings = readingsOf(
    layout.measures,
    Boolean(place.from),
    first.answer.columns.slice(first.row.depth + first.column.depth),
  );

  /** By the key of the row, and then that of the column. @type {Map<string, Map<string, Value[]>>} */
  const cells = new Map();
  const [rows, columns] = [new Members(), new Members()];
  for (const { row, column, answer, isCut } of blocks) {
    const [ofRows, ofColumns] = [rows.of(row, isCut), columns.of(column, false)];
    for (const values of answer.rows) {
      const members = values.slice(0, column.depth + row.depth).map(toMember);
      const [rowKey, columnKey] = [
        ofRows(members.slice(column.depth)),
        ofColumns(members.slice(0, column.depth)),
      ];
      cells.set(
        rowKey,
        (cells.get(rowKey) ?? new Map()).set(columnKey, values.slice(members.length)),
      );
    }
  }

  const { sort } = place;
  const [sortKey, sorted] = [
    keyOf(sort?.column ?? []),
    readings.findIndex((own) => own.name === sort?.value),
  ];
  const byName = memberOrder(layout.rows);
  const rowOrder =
    sorted < 0
      ? byName(!sort?.value && Boolean(sort?.down))
      : valueOrder(
          (key) => cells.get(key)?.get(sortKey)?.[sorted] ?? null,
          readings[sorted].type,
          Boolean(sort?.down),
          byName(false),
        );
  const columnNodes = nodesOf(layout.columns, columns.sorted(memberOrder(layout.columns)(false)));
  if (columnNodes.length * readings.length > MAX_COLUMNS) {
    throw new Problem(
      `That makes ${whole(columnNodes.length * readings.length)} columns, and the most is ${MAX_COLUMNS}. Move the level to the rows, or filter on it.`,
      400,
    );
  }
  return {
    layout,
    readings,
    cells,
    rows: nodesOf(layout.rows, rows.sorted(rowOrder)),
    columns: columnNodes,
    isEmpty:
      blocks.some((own) => own.row.depth + own.column.depth > 0) &&
      blocks.every((own) => own.row.depth + own.column.depth === 0 || own.answer.rows.length === 0),
    parameters: first.answer.parameters ?? {},
    warnings: blocks.flatMap((own) => own.answer.warnings ?? []),
  };
}

/**
 * The columns' levels come first, so that a figure's `parent()` is the row above it.
 * @param {Scope} scope
 * @param {Layout} layout
 * @param {Group} row
 * @param {Group} column
 * @returns {Promise<{ answer: Answer, isCut: boolean }>}
 */
async function loadBlock(scope, layout, row, column) {
  const { from, sort } = scope.place;
  const across = beneath(layout.columns.levels.slice(0, column.depth), column.under);
  const down = beneath(layout.rows.levels.slice(0, row.depth), row.under);
  const hasColumns = layout.columns.levels.length > 0;
  const most = hasColumns ? MAX_CELLS : MAX_MEMBERS;
  const query = {
    measures: layout.measures.map((measure) => measure.name),
    by: [...across.by, ...down.by],
    under: [...across.under, ...down.under],
    where: scope.where(),
    from,
    limit: most + 1,
  };
  let answer = await scope.ask(from ? "compare" : "query", query);
  if (answer.rows.length <= most) return { answer, isCut: false };
  if (hasColumns) {
    throw new Problem(
      `That is over ${whole(MAX_CELLS)} figures. Add a filter, close a member, or take the levels off the columns.`,
      400,
    );
  }
  const isSorted = answer.columns.some((own) => own.name === sort?.value);
  if (sort && (isSorted || !sort.value)) {
    const order = (isSorted ? [sort.value] : down.by).map(
      (name) => `${name} ${sort.down ? "desc" : "asc"}`,
    );
    answer = await scope.ask(from ? "compare" : "query", { ...query, order });
  }
  return { answer: { ...answer, rows: answer.rows.slice(0, most) }, isCut: true };
}

/**
 * @param {Item[]} measures
 * @param {boolean} isCompared
 * @param {import("../types.js").Column[]} columns of the answer, after its levels
 * @returns {Reading[]}
 */
function readingsOf(measures, isCompared, columns) {
  const sides = (/** @type {Item} */ own) =>
    isCompared ? ["before", "after", ...(isNumeric(own.type) ? ["change"] : [])] : [""];
  return measures
    .flatMap((measure) => sides(measure).map((side) => ({ measure, side })))
    .map(({ measure, side }, place) => {
      const { name, type } = columns[place];
      return { name, type, measure, side, show: formatter({ type, format: measure.format }) };
    });
}

/** @typedef {(one: [string, Path], other: [string, Path]) => number} Order */

/** The members that the answers have had, under each open one. */
class Members {
  /** @type {Map<string, { paths: Map<string, Path>, isCut: boolean }>} */
  children = new Map();

  /**
   * Gives the function that notes a member of a group, and gives its key.
   * @param {Group} group
   * @param {boolean} isCut
   */
  of({ under, depth }, isCut) {
    if (depth === 0) return keyOf;
    const own = this.children.get(keyOf(under)) ?? { paths: new Map(), isCut };
    this.children.set(keyOf(under), own);
    return (/** @type {Path} */ path) => {
      const key = keyOf(path);
      own.paths.set(key, path);
      return key;
    };
  }

  /** @param {Order} order */
  sorted(order) {
    const all = [...this.children];
    return new Map(
      all.map(([key, { paths, isCut }]) => [
        key,
        { paths: [...paths].sort(order).map((own) => own[1]), isCut },
      ]),
    );
  }
}

/**
 * @param {Axis} axis
 * @returns {(down: boolean) => Order}
 */
function memberOrder({ levels }) {
  const orders = levels.map((level) => ascending(level.type));
  return (down) =>
    ([, one], [, other]) => {
      const place = one.findIndex((member, own) => member !== other[own]);
      return nullsLast(one[place], other[place], orders[place], down);
    };
}

/**
 * @param {(key: string) => Value} figureOf
 * @param {string} type
 * @param {boolean} down
 * @param {Order} ties
 * @returns {Order}
 */
function valueOrder(figureOf, type, down, ties) {
  const order = ascending(type);
  return (one, other) =>
    nullsLast(figureOf(one[0]), figureOf(other[0]), order, down) || ties(one, other);
}

/**
 * @param {Value} one
 * @param {Value} other
 * @param {(one: Value, other: Value) => number} order
 * @param {boolean} down
 */
const nullsLast = (one, other, order, down) =>
  one === null || other === null
    ? Number(one === null) - Number(other === null)
    : order(one, other) * (down ? -1 : 1);
