// The table of functions.

import { el, fill } from "./dom.js";
import { amount, percent, signed } from "./units.js";

/** @import { Cost, Tree } from "./tree.js" */
/** @typedef {{key: string, heading: string, isChange?: boolean, of: (cost: Cost) => number}} Column */

const PAGE = 100;
/** @type {Column[]} */
const COSTS = [
  { key: "self", heading: "Self", of: (cost) => cost.own },
  { key: "total", heading: "Total", of: (cost) => cost.total },
];
/** @type {Column[]} */
const CHANGES = [
  { key: "self", heading: "Change in self", isChange: true, of: (cost) => cost.own - cost.baseOwn },
  { key: "total", heading: "Change in total", isChange: true, of: (cost) => cost.total - cost.baseTotal },
  { key: "base", heading: "Self before", of: (cost) => cost.baseOwn },
  { key: "new", heading: "Self after", of: (cost) => cost.own },
];

export class Table {
  element = el("section", { id: "functions", ariaLabel: "Functions" });

  /** @param {(change: Record<string, string>) => void} set */
  constructor(set) {
    this.set = set;
  }

  /**
   * @param {Tree} tree
   * @param {Cost[]} costs
   * @param {string} sort A column's key, with a minus for the reverse order.
   * @param {number} most
   */
  show(tree, costs, sort, most = PAGE) {
    const columns = tree.isDiff ? CHANGES : COSTS;
    const [key, direction] = sort.startsWith("-") ? [sort.slice(1), -1] : [sort, 1];
    const by = columns.find((column) => column.key === key);
    const name = (/** @type {Cost} */ cost) => tree.captions[cost.caption].name;
    /** @type {(a: Cost, b: Cost) => number} */
    const order = (a, b) => (by ? Math.abs(by.of(b)) - Math.abs(by.of(a)) : name(a).localeCompare(name(b)));
    const change = (/** @type {Cost} */ cost) => Math.abs(cost.total - cost.baseTotal);
    costs.sort((a, b) => direction * order(a, b) || change(b) - change(a) || a.caption - b.caption);

    const headings = [...columns, { key: "name", heading: "Function" }].map((column) => {
      const onclick = () => this.set({ sort: sort === column.key ? `-${sort}` : column.key });
      const ariaSort = column.key !== key ? null : direction > 0 === Boolean(by) ? "descending" : "ascending";
      const className = column.key === "name" ? "" : "number";
      return el("th", { ariaSort, className }, el("button", { id: `by-${column.key}`, onclick }, column.heading));
    });
    const rows = costs.slice(0, most).map((cost) => {
      const { name, place, isLibrary } = tree.captions[cost.caption];
      const onclick = () => this.set({ search: name });
      const className = isLibrary ? "code library" : "code";
      const button = el("button", { id: `find-${cost.caption}`, className, onclick, title: "Search for it" }, name);
      const cells = columns.map((column) => costCell(tree, column, column.of(cost)));
      return el("tr", {}, ...cells, el("td", {}, button, " ", el("span", { className: "muted place" }, place)));
    });
    const onclick = () => this.show(tree, costs, sort, 4 * most);
    fill(
      this.element,
      el("table", {}, el("thead", {}, el("tr", {}, ...headings)), el("tbody", {}, ...rows)),
      costs.length > most && el("button", { id: "more", onclick }, `Show more of ${amount(costs.length, "")}`),
    );
  }
}

/**
 * @param {Tree} tree
 * @param {Column} column
 * @param {number} value
 * @returns {HTMLElement}
 */
function costCell({ unit, whole }, { isChange }, value) {
  const [text, share] = [amount(value, unit), percent(value, whole)].map((it) => (isChange ? signed(it) : it));
  const className = `number bar ${isChange ? (value > 0 ? "grew" : "shrank") : ""}`;
  const cell = el("td", { className }, text, " ", el("span", { className: "share" }, share));
  cell.style.setProperty("--share", percent(Math.abs(value), whole));
  return cell;
}
