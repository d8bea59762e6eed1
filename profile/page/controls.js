// The controls of a profile's view.

import { isRetained, labelTotals } from "./data.js";
import { el, labelled } from "./dom.js";
import { percent } from "./units.js";

/** @import { Address } from "./address.js" */
/** @import { Data } from "./data.js" */

/** Each of these lies within the one before, so its menu lists only what the earlier ones leave. */
const NESTED_FILTERS = ["pod", "container", "pid", "thread"];
/** These come first, and any other label that tells samples apart follows. */
const FILTER_NAMES = new Map([
  ["pod", "Pod"],
  ["container", "Container"],
  ["pid", "Process"],
  ["thread", "Thread"],
  ["script", "Script"],
  ["state", "State"],
  ["remote", "Remote"],
  ["class", "Class"],
]);
const MAX_FILTERS = 8;
const MAX_OPTIONS = 500;
const FILTER_PREFIX = "only.";

/**
 * The labels that a sample must have to be shown.
 * @param {Address} address
 * @returns {[key: string, value: string][]}
 */
export function chosenLabels(address) {
  const filters = [...address.view].filter(([key, value]) => key.startsWith(FILTER_PREFIX) && value);
  return filters.map(([key, value]) => [key.slice(FILTER_PREFIX.length), value]);
}

/**
 * @param {Data} data
 * @param {Address} address
 * @param {number} column
 * @returns {HTMLElement[]}
 */
export function controls(data, address, column) {
  const { sides, scaling } = data;
  const [{ types }, frames] = [sides[0], sides.flatMap((side) => side.frames)];
  /** @type {(key: string, text: string, title: string, also?: Record<string, string>) => HTMLElement} */
  const toggle = (key, text, title, also = { zoom: "" }) => {
    const box = el("input", { id: key, type: "checkbox", checked: address.get(key) === "1" });
    box.onchange = () => address.set({ ...also, [key]: box.checked ? "1" : "" });
    return el("label", { title }, box, text);
  };
  const isScaled = sides.length > 1 && !scaling.isRequired && (scaling.factor !== 1 || scaling.divisor !== 1);
  const measures = types.map(({ name }) => [name, name]);
  return [
    isRetained(sides[0])
      ? toggle("flip", "Classes first", "Puts the classes first, and under each what holds its objects")
      : toggle("flip", "Callers", "Puts the running functions first, and under each its callers"),
    frames.some((frame) => frame[3]) && toggle("fold", "Fold libraries", "Keeps only the frame that your code called"),
    frames.some((frame) => frame[2]) && toggle("lines", "Lines", "Tells a function's lines apart"),
    isScaled && toggle("absolute", "As captured", "Does not allow for the captures' lengths", {}),
    types.length > 1 && menu(address, "sample", "Show", measures),
    ...filterMenus(data, address, column),
  ].flatMap((control) => control || []);
}

/**
 * @param {Data} data
 * @param {Address} address
 * @param {number} column
 * @returns {HTMLElement[]}
 */
function filterMenus({ sides, programs }, address, column) {
  const all = labelTotals(sides, column);
  const isWorthAMenu = (/** @type {string} */ key) =>
    address.get(FILTER_PREFIX + key) ||
    [...(all.keys.get(key)?.values() ?? [])].some((total) => total < all.whole || FILTER_NAMES.has(key));
  const keys = [...new Set([...FILTER_NAMES.keys(), ...all.keys.keys()])].filter(isWorthAMenu);
  return keys.slice(0, MAX_FILTERS).map((key) => {
    const depth = NESTED_FILTERS.includes(key) ? NESTED_FILTERS.indexOf(key) : NESTED_FILTERS.length;
    const outer = chosenLabels(address).filter(([it]) => NESTED_FILTERS.slice(0, depth).includes(it));
    const { keys: totals, whole } = outer.length ? labelTotals(sides, column, outer) : all;
    const chosen = address.get(FILTER_PREFIX + key);
    const values = [...(totals.get(key) ?? [])].sort((a, b) => b[1] - a[1]);
    const listed = values.filter(([value], rank) => value && (rank < MAX_OPTIONS || value === chosen));
    if (chosen && !totals.get(key)?.has(chosen)) listed.push([chosen, 0]);
    const options = listed.map(([value, total]) => {
      const program = key === "pid" && Object.hasOwn(programs, value) ? ` ${programs[value]}` : "";
      return [value, `${value}${program} (${percent(total, whole)})`];
    });
    // A process of another container would leave nothing to show.
    const cleared = Object.fromEntries(NESTED_FILTERS.slice(depth + 1).map((inner) => [FILTER_PREFIX + inner, ""]));
    return menu(address, FILTER_PREFIX + key, FILTER_NAMES.get(key) ?? key, [["", "all"], ...options], cleared);
  });
}

/**
 * @param {Address} address
 * @param {string} key
 * @param {string} text
 * @param {string[][]} options Each is a value and its name.
 * @param {Record<string, string>} also What a choice changes besides.
 * @returns {HTMLElement}
 */
function menu(address, key, text, options, also = {}) {
  const select = el("select", { id: key }, ...options.map(([value, name]) => el("option", { value }, name)));
  select.value = address.get(key);
  select.onchange = () => address.set({ ...also, [key]: select.value });
  return labelled(text, select);
}
