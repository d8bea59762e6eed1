// The table of functions, or for a walk of the heap the table of holders.

import { relative } from "./compare.js";
import { el, fill } from "./dom.js";
import { amount, percent, signed } from "./units.js";

/** @import { Comparison } from "./compare.js" */
/** @import { Cost, Tree } from "./tree.js" */
/** @typedef {{key: string, heading: string, of: (cost: Cost) => number}} Column */

const PAGE = 100;
/** @type {Column[]} */
const COSTS = [
  { key: "self", heading: "Self", of: (cost) => cost.own },
  { key: "total", heading: "Total", of: (cost) => cost.total },
];
/** @type {Column[]} */
const CHANGES = [
  { key: "total", heading: "Change in total", of: (cost) => cost.total - cost.baseTotal },
  { key: "base", heading: "Before", of: (cost) => cost.baseTotal },
  { key: "new", heading: "After", of: (cost) => cost.total },
  { key: "self", heading: "Change in self", of: (cost) => cost.own - cost.baseOwn },
];
/** @type {Column[]} */
const HELD = [
  { ...COSTS[0], heading: "At its end" },
  { ...COSTS[1], heading: "With all it holds" },
];
/** @type {Column[]} */
const CHANGES_IN_HELD = [
  { ...CHANGES[3], heading: "Change at its end" },
  { key: "base", heading: "Before", of: (cost) => cost.baseOwn },
  { key: "new", heading: "After", of: (cost) => cost.own },
  { ...CHANGES[0], heading: "With all it holds" },
];

export class Table {
  element = el("section", { id: "functions", ariaLabel: "Functions" });

  /**
   * @param {(sort: string) => void} sortBy
   * @param {(cost: Cost) => void} find
   */
  constructor(sortBy, find) {
    this.sortBy = sortBy;
    this.find = find;
  }

  /**
   * @param {Tree} tree
   * @param {Comparison | undefined} comparison
   * @param {Cost[]} costs
   * @param {string} sort A column's key, with a minus for the reverse order.
   * @param {number} most
   */
  show(tree, comparison, costs, sort, most = PAGE) {
    const columns = tree.isRetained ? (comparison ? CHANGES_IN_HELD : HELD) : comparison ? CHANGES : COSTS;
    const noun = tree.isRetained ? "Holder" : "Function";
    this.element.ariaLabel = `${noun}s`;
    const isReversed = sort.startsWith("-");
    const key = sort.slice(Number(isReversed));
    const by = columns.find((column) => column.key === key);
    const ordered =
      comparison && !tree.isRetained && key === "total" ? comparison.ranked(costs) : sorted(tree, costs, by);
    if (isReversed) ordered.reverse();

    const headings = [...columns, { key: "name", heading: noun }].map((column) => {
      const onclick = () => this.sortBy(sort === column.key ? `-${sort}` : column.key);
      const ariaSort = column.key !== key ? null : isReversed === Boolean(by) ? "ascending" : "descending";
      const className = column.key === "name" ? "" : "number";
      return el("th", { ariaSort, className }, el("button", { id: `by-${column.key}`, onclick }, column.heading));
    });
    const rows = ordered.slice(0, most).map((cost) => {
      const { place } = tree.captions[cost.caption];
      const [outermost] = cost.node ? tree.captionsTo(cost.node) : [cost.caption];
      const className = tree.isOwn(outermost) ? "code own" : "code";
      const onclick = () => this.find(cost);
      const button = el(
        "button",
        { id: `find-${cost.node ?? cost.caption}`, className, onclick, title: "Find it in the graph" },
        tree.nameOf(cost),
      );
      const cells = comparison ? changeCells(comparison, cost) : columns.map((it) => costCell(tree, it.of(cost)));
      const named = el("td", { className: "function" }, button, " ", el("span", { className: "muted place" }, place));
      return el("tr", { className: comparison?.isNoise(cost) ? "is-noise" : "" }, ...cells, named);
    });
    const onclick = () => this.show(tree, comparison, costs, sort, 4 * most);
    fill(
      this.element,
      el("table", {}, el("thead", {}, el("tr", {}, ...headings)), el("tbody", {}, ...rows)),
      costs.length > most && el("button", { id: "more", onclick }, `Show more of ${amount(costs.length, "")}`),
    );
  }
}

/**
 * @param {Tree} tree
 * @param {Cost[]} costs
 * @param {Column | undefined} by The largest come first. With no column, the order is that of the names.
 * @returns {Cost[]}
 */
function sorted(tree, costs, by) {
  // In the change between two walks, what grew comes first and what fell last.
  const size = tree.isRetained && !tree.isDiff ? Number : Math.abs;
  /** @type {(a: Cost, b: Cost) => number} */
  const order = (a, b) => (by ? size(by.of(b)) - size(by.of(a)) : tree.nameOf(a).localeCompare(tree.nameOf(b)));
  const change = (/** @type {Cost} */ cost) => Math.abs(cost.total - cost.baseTotal);
  return costs.toSorted((a, b) => order(a, b) || change(b) - change(a) || a.caption - b.caption);
}

/**
 * @param {Tree} tree
 * @param {number} value
 * @returns {HTMLElement}
 */
function costCell({ unit, whole }, value) {
  return barCell(amount(value, unit), percent(value, whole), percent(Math.abs(value), whole), "");
}

/**
 * @param {Comparison} comparison
 * @param {Cost} row
 * @returns {HTMLElement[]}
 */
function changeCells(comparison, row) {
  // A holder leads with the objects at its end, and has its total last.
  const swapped = { ...row, total: row.own, baseTotal: row.baseOwn, own: row.total, baseOwn: row.baseTotal };
  const cost = comparison.tree.isRetained ? swapped : row;
  const [change, isNoise] = [cost.total - cost.baseTotal, comparison.isNoise(cost)];
  const text = `${isNoise ? "~ " : ""}${signed(comparison.text(change))}`;
  const tone = isNoise ? "noise" : change > 0 ? "grew" : "shrank";
  const first = barCell(
    text,
    relative(cost.baseTotal, cost.total),
    percent(Math.abs(change), comparison.tree.whole),
    tone,
  );
  if (isNoise) first.title = "This change is within sampling noise";
  const others = [
    comparison.text(cost.baseTotal),
    comparison.text(cost.total),
    signed(comparison.text(cost.own - cost.baseOwn)),
  ];
  return [first, ...others.map((it) => el("td", { className: "number" }, it))];
}

/**
 * @param {string} text
 * @param {string} aside
 * @param {string} length Of the bar, as a percentage.
 * @param {string} tone The class that colours the bar.
 * @returns {HTMLElement}
 */
function barCell(text, aside, length, tone) {
  const cell = el("td", { className: `number bar ${tone}` }, text, " ", el("span", { className: "share" }, aside));
  cell.style.setProperty("--share", length);
  return cell;
}
