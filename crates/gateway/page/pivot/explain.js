// What lies behind a figure: its scenarios, its contributors, its past, and its rows.

/** @import { Content, Item, Value } from "../types.js" */
/** @import { Figure } from "./figure.js" */

import { bars, histogram, line } from "../parts/charts.js";
import { hint, labelled, select, warnings } from "../parts/controls.js";
import { h } from "../parts/dom.js";
import { exportButtons } from "../parts/export.js";
import { counted, formatter, isNumeric, memberText, toMember, whole } from "../parts/format.js";
import { answerGrid } from "../parts/grid.js";
import { go } from "../shell/app.js";
import { among, beneath } from "./scope.js";

const BINS = 40;
const WORST = 8;
const LARGEST = 12;
const POINTS = 250;
const SEPARATE_POINTS = 30;
const ROWS = 1000;
/** @type {Record<string, { title: string, contribution: string }>} */
const STATISTICS = {
  value_at_risk: { title: "VaR", contribution: "var_contribution" },
  expected_shortfall: { title: "ES", contribution: "es_contribution" },
};

/**
 * @param {Figure} figure
 * @returns {Promise<Content>}
 */
export async function distribution({ scope, measure, levels, members }) {
  const vector = measure.risk?.vector;
  // The figure itself if it is a VaR or an ES, else the cube's first of that vector, else one at its confidence.
  const marked = Object.entries(STATISTICS).map(([name, { title }]) => {
    const own = [measure, ...scope.cube.measures].find(
      ({ risk }) => risk?.vector === vector && risk?.function === name,
    );
    const confidence = scope.place.parameters.confidence ?? scope.cube.parameters.confidence;
    const usual = {
      name: `${name}(${vector}, $confidence)`,
      title: `${title} ${+(100 * Number(confidence)).toFixed(6)}%`,
    };
    return own ?? { ...usual, format: null };
  });
  const show = formatter({ type: "float", format: marked.find((own) => own.format)?.format });
  const query = { ...beneath(levels, members), where: scope.where() };
  const answers = await Promise.all([
    scope.ask("scenarios", { ...query, measure: vector, histogram: BINS }),
    scope.ask("scenarios", { ...query, measure: vector, worst: WORST }),
    scope.ask("query", { ...query, measures: marked.map((own) => own.name) }),
  ]);
  const [bins, worst, [values]] = answers.map(({ rows }) =>
    rows.map((row) => row.slice(levels.length)),
  );
  if (bins.length === 0) return hint("These rows have no scenarios.");
  const marks = marked.map(({ title }, place) => ({ title, value: Number(values[place] ?? NaN) }));
  const count = bins.reduce((sum, bin) => sum + Number(bin[2]), 0);
  return [
    h("h3", {}, `Results of ${counted(count, "scenario")}`),
    histogram(
      bins.map(([low, high, own]) => ({
        low: Number(low),
        high: Number(high),
        count: Number(own),
      })),
      marks
        .filter((mark) => Number.isFinite(mark.value))
        .sort((one, other) => one.value - other.value),
      show,
    ),
    bars(
      ["Worst scenarios", "Result"],
      worst.map(([position, label, value]) => ({
        label: String(label ?? `No. ${position}`),
        value,
      })),
      show,
    ),
  ];
}

/**
 * @param {Figure} figure
 * @returns {Promise<Content>}
 */
export async function contributors({ scope, measure, levels, members, next, value, show }) {
  const offered = scope.cube.levels.filter(
    (level) => !levels.includes(level) && !scope.slicerOf(level) && level.type !== "float",
  );
  const level = chosenLevel(offered, [scope.place.by, next?.name, ...scope.cube.key]);
  if (!level) return hint("The cube has no further level to split this figure by.");
  const { risk } = measure;
  const statistic = risk?.function && risk.adds_up ? STATISTICS[risk.function] : null;
  const asked =
    risk && statistic
      ? `${statistic.contribution}(${[risk.vector, `parent(${risk.vector})`, ...risk.arguments].join(", ")})`
      : measure.name;
  const order = isNumeric(measure.type) ? `abs(${asked}) desc` : "";
  const { rows } = await scope.ask("query", {
    ...beneath([...levels, level], members),
    measures: asked,
    where: scope.where(),
    order,
    limit: LARGEST + 1,
  });
  /** @type {{ label: string, value: Value, isRest?: boolean }[]} */
  const items = rows.slice(0, LARGEST).map((row) => ({
    label: memberText(toMember(row[levels.length]), level),
    value: row[levels.length + 1],
  }));
  const isSum = statistic && level.type !== "list";
  if (isSum && rows.length > LARGEST) {
    items.push({
      label: "All others",
      value: items.reduce((rest, item) => rest - Number(item.value), Number(value)),
      isRest: true,
    });
  }
  return [
    levelChoice(level, offered),
    bars([level.title, statistic ? "Contribution" : measure.title], items, show),
    isSum
      ? hint(`Each one's part of this ${statistic.title}. They add up to it.`)
      : rows.length > LARGEST && hint(`These are the ${LARGEST} largest.`),
    risk && !statistic && hint("Each figure is that member's own. They need not add up."),
  ];
}

/**
 * @param {Figure} figure
 * @returns {Promise<Content>}
 */
export async function course({ scope, measure, levels, members, show }) {
  const { cube, place } = scope;
  const dated = cube.levels.filter(
    (level) => /^(date|timestamp)/.test(level.type) && !level.name.includes("."),
  );
  // A month of business dates would add those dates up.
  const offered = cube.levels.filter(
    (level) =>
      dated.some(({ name }) => name === level.name.split(".")[0]) &&
      (!level.slicer || level.slicer === level.name),
  );
  const level = chosenLevel(offered, [place.by, ...cube.slicers, `${dated[0]?.name}.month`]);
  if (!level)
    return hint(
      "This cube has no dates. Load its table with a date as a slicer to follow a figure from day to day.",
    );
  const slicer = scope.slicerOf(level);
  const stays = levels.map((own) => own !== level && !(slicer && scope.slicerOf(own) === slicer));
  const { by, under } = beneath(
    levels.filter((_, own) => stays[own]),
    members.filter((_, own) => stays[own]),
  );
  const most = measure.looks_around ? SEPARATE_POINTS : POINTS;
  const where = scope.where(slicer);
  const answer = await scope.ask("query", {
    by: [level.name, ...by],
    under,
    measures: measure.looks_around ? "count(*)" : measure.name,
    where,
    order: `${level.name} desc`,
    limit: most,
  });
  // With the date among its levels, a `parent()` or a `grand_total()` could be of all dates.
  const alone = (/** @type {Value} */ date) =>
    scope.ask("query", {
      by,
      under,
      measures: measure.name,
      where: [...where, among(level, [toMember(date)])],
    });
  const points = await Promise.all(
    answer.rows
      .filter(([date]) => date !== null)
      .map(async ([date, ...row]) => ({
        label: String(date),
        value: (measure.looks_around ? (await alone(date)).rows[0] : row)[by.length],
      })),
  );
  return [
    levelChoice(level, offered),
    line(points.toReversed(), show),
    warnings(answer.warnings ?? []),
    bars([level.title, measure.title], points, show),
    answer.rows.length === most && hint(`These are the last ${most}.`),
  ];
}

/**
 * @param {Figure} figure
 * @returns {Promise<Content>}
 */
export async function rowsBehind({ scope, measure, levels, members }) {
  const { cube } = scope;
  const where = [...scope.where(), ...levels.map((level, place) => among(level, [members[place]]))];
  const own = cube.levels.filter((level) => !level.name.includes("."));
  // What is the same in every row comes last.
  const rank = (/** @type {Item} */ level) =>
    cube.key.includes(level.name) ? 0 : levels.includes(level) || scope.slicerOf(level) ? 2 : 1;
  const columns = own.toSorted((one, other) => rank(one) - rank(other)).map((level) => level.name);
  const [answer, counts] = await Promise.all([
    scope.ask("rows", { columns, where, order: cube.key, limit: ROWS }),
    scope.ask("query", { measures: "count(*)", where }),
  ]);
  const count = Number(counts.rows[0][0]);
  return [
    h(
      "div",
      { class: "line" },
      h(
        "span",
        {},
        count > ROWS ? `The first ${whole(ROWS)} of ${whole(count)} rows` : counted(count, "row"),
      ),
      exportButtons(
        `${cube.name}-rows`,
        scope.route("rows"),
        scope.pinned({ columns, where, order: cube.key }),
      ),
    ),
    measure.looks_around &&
      hint(
        `These are the member's own rows. ${measure.title} also reads those of other members or dates.`,
      ),
    answerGrid("Rows", answer, Object.fromEntries(own.map((level) => [level.name, level]))),
  ];
}

/**
 * @param {Item[]} offered
 * @param {(string | undefined)[]} wanted the best first
 */
const chosenLevel = (offered, wanted) =>
  wanted.map((name) => offered.find((level) => level.name === name)).find(Boolean) ?? offered.at(0);

/**
 * @param {Item} level
 * @param {Item[]} offered
 */
const levelChoice = (level, offered) =>
  labelled(
    "By",
    select(
      "By",
      level.name,
      offered.map((own) => [own.name, own.title]),
      (by) => go({ by }),
    ),
  );
