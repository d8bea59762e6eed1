// The page of one profile, or of two compared.

import { Address } from "./address.js";
import { calleesOf, callersOf, follow, pathOf } from "./calls.js";
import { controls, FILTER_PREFIX, heading, pointDownloadsAt } from "./controls.js";
import { el, fill, pageData } from "./dom.js";
import { Flame } from "./flame.js";
import { legend } from "./paint.js";
import { Table } from "./table.js";
import { Tree } from "./tree.js";
import { amount, percent } from "./units.js";

/** @import { Data } from "./data.js" */
/** @import { Choice } from "./tree.js" */

const data = /** @type {Data} */ (pageData());
const address = new Address({ sort: "self", ...data.view }, update);
const flame = new Flame((call) => {
  if (pathOf(call) !== address.get("zoom")) address.set({ zoom: pathOf(call) }, true);
});
const table = new Table((change) => address.set(change));
const search = el("input", { id: "search", type: "search", placeholder: "Search  /", ariaLabel: "Search" });
const switches = el("div", { id: "switches" });
const totals = el("span", { id: "totals", role: "status" });
const reset = el("button", { id: "reset", onclick: () => address.set({ zoom: "" }, true) }, "Reset zoom");

/** What the table shows. A zoom leaves it as it is. */
let tabled = "";

const buildTree = remembering(() => new Tree(data.sides, choice()));
const buildGraph = remembering(() => {
  fill(switches, ...controls(data, address, choice().column));
  const tree = buildTree(choice());
  return address.get("flip") ? callersOf(tree) : calleesOf(tree);
});

/**
 * Does the work again only when its key has changed.
 * @template Result
 * @param {() => Result} work
 * @returns {(key: unknown) => Result}
 */
function remembering(work) {
  /** @type {{key: string, result: Result} | undefined} */
  let last;
  return (key) => {
    if (last?.key !== JSON.stringify(key)) last = { key: JSON.stringify(key), result: work() };
    return last.result;
  };
}

/** @returns {Choice} */
function choice() {
  const names = data.sides[0].types.map(({ name }) => name);
  const [lines, fold, absolute] = ["lines", "fold", "absolute"].map((key) => address.get(key) === "1");
  const filters = [...address.view].filter(([key, value]) => key.startsWith(FILTER_PREFIX) && value);
  const column = names.indexOf(names.includes(address.get("sample")) ? address.get("sample") : data.view.sample);
  const scale = absolute && !data.scaling.isRequired ? 1 : data.scaling.factor;
  return { column, lines, fold, scale, only: filters.map(([key, it]) => [key.slice(FILTER_PREFIX.length), it]) };
}

function update() {
  const tree = buildTree(choice());
  const zoom = follow(buildGraph([choice(), address.get("flip")]), address.get("zoom"));
  search.value = address.get("search");
  const found = search.value.trim() ? tree.search(search.value.trim()) : undefined;
  const listed = tree.costs.filter((cost) => found?.isMatch[cost.caption] ?? true);
  const { name, unit } = data.sides[0].types[choice().column];
  const measured = amount(tree.baseTotal[0] / tree.scale, data.scaling.isRequired ? "" : unit);
  const scaled = tree.scale === 1 ? "" : `, scaled by ${Number(tree.scale.toPrecision(4))} here`;
  /** @type {(part: {total: number, baseTotal: number}) => string} */
  const size = ({ total, baseTotal }) =>
    tree.isDiff
      ? `${amount(baseTotal, unit)} → ${amount(total, unit)}`
      : `${amount(total, unit)}, ${percent(total, tree.whole)}`;
  const sentences = [
    tree.isDiff
      ? `Total ${name}: ${measured} before${scaled}, and ${amount(tree.total[0], unit)} after.`
      : `Total ${name}: ${amount(tree.total[0], unit)}.`,
    tree.width[0] === 0 && "Nothing is above zero, so there is nothing to draw.",
    tree.fallen > 0 && `Stacks that fell, by ${amount(tree.fallen, unit)} in all, are only in the table.`,
    zoom.parent && `Zoomed to ${tree.captions[zoom.caption].name}: ${size(zoom)}.`,
    found && (listed.length ? `Matches: ${size(found)}.` : "Nothing matches."),
    choice().fold && (found ? "Folded frames are not searched." : "A library's frame includes those folded into it."),
  ];
  pointDownloadsAt(address);
  fill(totals, sentences.filter(Boolean).join(" "));
  reset.disabled = !zoom.parent;
  flame.show(tree, zoom, found?.isMatch);
  const key = JSON.stringify([choice(), search.value, address.get("sort")]);
  if (key !== tabled) table.show(tree, listed, address.get("sort"));
  tabled = key;
}

search.oninput = () => address.set({ search: search.value });
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search) return;
  event.preventDefault();
  search.focus();
  search.select();
});
const toolbar = el("div", { className: "toolbar" }, search, switches);
const status = el("div", { id: "status" }, totals, ...legend(data.sides.length > 1), reset);
const [header, notes] = heading(data);
document.body.append(header, el("main", { id: "viewer" }, notes, toolbar, status, flame.scroller, table.element));
document.body.append(flame.tip);
update();
