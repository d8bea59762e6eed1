// The page of one profile, or of two compared.

import { Address } from "./address.js";
import { calleesOf, callersOf, follow, pathOf, pathToWidest } from "./calls.js";
import { Comparison } from "./compare.js";
import { chosenLabels, controls } from "./controls.js";
import { isRetained } from "./data.js";
import { el, fill, pageData } from "./dom.js";
import { Flame } from "./flame.js";
import { Heading } from "./heading.js";
import { legend } from "./paint.js";
import { Table } from "./table.js";
import { Tree } from "./tree.js";
import { amount, percent } from "./units.js";

/** @import { Call } from "./calls.js" */
/** @import { Totals } from "./compare.js" */
/** @import { Data } from "./data.js" */
/** @import { Choice } from "./tree.js" */

const data = /** @type {Data} */ (pageData());
const isDiff = data.sides.length > 1;
const isOfHeap = isRetained(data.sides[0]);
const address = new Address({ sort: isDiff && !isOfHeap ? "total" : "self", ...data.view }, update);
const heading = new Heading(data);
const flame = new Flame((call) => address.set({ zoom: pathOf(call) }));
const table = new Table(
  (sort) => address.set({ sort }),
  ({ caption, node }) => {
    if (node) goToHolder(node);
    else goTo((it) => it === caption, { search: buildTree(choice()).captions[caption].name });
    flame.scroller.focus({ preventScroll: true });
  },
);
const search = el("input", { id: "search", type: "search", placeholder: "Search  /", ariaLabel: "Search" });
const switches = el("div", { id: "switches" });
const totals = el("span", { id: "totals", role: "status" });
const reset = el("button", { id: "reset", onclick: () => address.set({ zoom: "" }) }, "Reset zoom");

/** What the table shows. A zoom leaves it as it is. */
let tabled = "";
/** @type {{graph?: Call, search?: string}} What the graph was last scrolled for. */
let scrolled = {};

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

function isAbsolute() {
  return address.get("absolute") === "1" && !data.scaling.isRequired;
}

/** @returns {Choice} */
function choice() {
  const names = data.sides[0].types.map(({ name }) => name);
  const [lines, fold] = ["lines", "fold"].map((key) => address.get(key) === "1");
  const column = names.indexOf(names.includes(address.get("sample")) ? address.get("sample") : data.view.sample);
  return { column, lines, fold, scale: isAbsolute() ? 1 : (data.scaling.factor ?? 1), only: chosenLabels(address) };
}

function update() {
  const tree = buildTree(choice());
  const comparison = isDiff ? new Comparison(tree, data, isAbsolute()) : undefined;
  const graph = buildGraph([choice(), address.get("flip"), isAbsolute()]);
  const zoom = follow(graph, address.get("zoom"));
  search.value = address.get("search");
  const found = search.value.trim() ? tree.search(search.value.trim()) : undefined;
  const listed = tree.costs.filter(
    ({ node, caption }) => (node ? found?.isWithin[node] : found?.isMatch[caption]) ?? true,
  );
  const isMatch = (/** @type {number} */ caption) => found?.isMatch[caption] ?? false;
  const isOutOfSight = () => !flame.widest(isMatch) && tree.width[0] > 0;

  flame.show({ tree, comparison, zoom, isMatch: found?.isMatch });
  /** @type {(part: Totals) => string} */
  const extent = (part) =>
    comparison?.describe(part) ?? `${amount(part.total, tree.unit)}, ${percent(part.total, tree.whole)}`;
  const sentences = [
    totalSentence(tree, comparison),
    ...tree.unexplained.map((rest) => `Of that, ${tree.nameOf(rest)}: ${extent(rest)}.`),
    tree.width[0] === 0 && "Nothing is above zero, so there is nothing to draw.",
    tree.fallen > 0 &&
      `${isOfHeap ? "Paths" : "Stacks"} that fell, by ${amount(tree.fallen, tree.unit)} in all, are only in the table.`,
    zoom.parent && `Zoomed to ${tree.captions[zoom.caption].name}: ${extent(zoom)}.`,
    found && (listed.length ? `Matches: ${extent(found)}.` : "Nothing matches."),
    found && listed.length > 0 && isOutOfSight() && "None is drawn at this zoom. Enter goes to the widest.",
    choice().fold && (found ? "Folded frames are not searched." : "A library's frame includes those folded into it."),
  ];
  fill(totals, sentences.filter(Boolean).join(" "));
  heading.pointDownloadsAt(address, Boolean(choice().only.length || choice().fold || zoom.parent || found));
  reset.disabled = !zoom.parent;

  if (found && (search.value !== scrolled.search || graph !== scrolled.graph)) {
    flame.revealWidest(isMatch);
  } else if (comparison && !isOfHeap && graph !== scrolled.graph && !zoom.parent) {
    // A framework's frames change by as much as the app's code under them, and say less.
    const changes = comparison.ranked(tree.costs).filter((it) => it.total !== it.baseTotal && !comparison.isNoise(it));
    const first = changes.find((it) => tree.isOwn(it.caption)) ?? changes[0];
    if (first) flame.revealWidest((caption) => caption === first.caption);
  }
  scrolled = { graph, search: search.value };

  const key = JSON.stringify([choice(), isAbsolute(), search.value, address.get("sort")]);
  if (key !== tabled) table.show(tree, comparison, listed, address.get("sort"));
  tabled = key;
}

/**
 * @param {Tree} tree
 * @param {Comparison | undefined} comparison
 * @returns {string}
 */
function totalSentence(tree, comparison) {
  const { name, unit } = data.sides[0].types[choice().column];
  if (!comparison) return `Total ${name}: ${amount(tree.total[0], unit)}.`;
  const values = `${comparison.text(tree.baseTotal[0])} → ${comparison.text(tree.total[0])}${comparison.suffix}`;
  if (isAbsolute()) return `Shown: ${values}, as captured.`;
  if (data.scaling.basis !== "share") return `Shown: ${values}.`;
  return `Shown: ${values}, with the base scaled by ${Number(tree.scale.toPrecision(4))}.`;
}

/**
 * Brings the widest call with a wanted caption into sight, and zooms to it if it is not drawn.
 * @param {(caption: number) => boolean} isWanted
 * @param {Record<string, string>} change What else changes in the same step.
 */
function goTo(isWanted, change) {
  const isDrawn = flame.widest(isWanted);
  const zoom = isDrawn
    ? address.get("zoom")
    : pathToWidest(buildTree(choice()), isWanted, Boolean(address.get("flip")));
  address.set({ ...change, zoom });
  flame.revealWidest(isWanted);
  flame.element.scrollIntoView({ block: "nearest" });
}

/**
 * Zooms to one path, since its last frame's name may be on many others.
 * @param {number} node
 */
function goToHolder(node) {
  const captions = buildTree(choice()).captionsTo(node);
  address.set({ flip: "", zoom: captions.map((caption) => caption.toString(36)).join(".") });
  flame.element.scrollIntoView({ block: "nearest" });
}

search.oninput = () => {
  address.set({ search: search.value }, true);
  flame.element.scrollIntoView({ block: "nearest" });
};
search.onkeydown = (/** @type {KeyboardEvent} */ event) => {
  if (event.key !== "Enter" || !search.value.trim()) return;
  const { isMatch } = buildTree(choice()).search(search.value.trim());
  if (isMatch.includes(true)) goTo((caption) => isMatch[caption], {});
};
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search) return;
  event.preventDefault();
  search.focus();
  search.select();
});
const toolbar = el("div", { className: "toolbar" }, search, switches);
const colourKeys = legend(isDiff, Boolean(data.scaling.noise), isOfHeap);
const status = el("div", { id: "status" }, totals, ...colourKeys, reset);
const sections = [...heading.sections, toolbar, status, flame.element, table.element];
document.body.append(heading.header, el("main", { id: "viewer", className: isDiff ? "diff" : "" }, ...sections));
document.body.append(flame.tip);
update();
