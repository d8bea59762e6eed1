// The heading of a profile's page, and the controls of its view.

import { labelTotals } from "./data.js";
import { el, labelled } from "./dom.js";
import { percent } from "./units.js";

/** @import { Address } from "./address.js" */
/** @import { Data } from "./data.js" */

/** These come first, and any other label that tells samples apart follows. */
const FILTER_NAMES = new Map([
  ["pod", "Pod"],
  ["container", "Container"],
  ["pid", "Process"],
  ["thread", "Thread"],
  ["state", "State"],
]);
const MAX_FILTERS = 8;
const MAX_OPTIONS = 500;
export const FILTER_PREFIX = "only.";

/**
 * @param {Data} data
 * @returns {HTMLElement[]}
 */
export function heading({ title, notes, formats }) {
  // A saved file has no sidecar behind it.
  const isServed = location.protocol !== "file:" && /^\/v1\/captures\/\w+\/profile$/.test(location.pathname);
  const links = formats.map((format) => el("a", { download: "" }, format));
  const brand = isServed ? el("a", { href: "/", title: "This pod's captures" }, "podspy") : el("span", {}, "podspy");
  brand.className = "brand";
  const downloads = el("nav", { ariaLabel: "Download" }, el("span", { className: "muted" }, "Download"), ...links);
  const lines = notes.map((note) => el("li", { className: /\bNote: /.test(note) ? "caveat" : "" }, note));
  return [el("header", {}, brand, el("h1", {}, title), isServed && downloads), el("ul", { id: "notes" }, ...lines)];
}

/**
 * @param {Data} data
 * @param {Address} address
 * @param {number} column
 * @returns {HTMLElement[]}
 */
export function controls({ sides, scaling }, address, column) {
  const [{ types }, frames] = [sides[0], sides.flatMap((side) => side.frames)];
  /** @type {(key: string, text: string, title: string, also?: Record<string, string>) => HTMLElement} */
  const toggle = (key, text, title, also = { zoom: "" }) => {
    const box = el("input", { id: key, type: "checkbox", checked: address.get(key) === "1" });
    box.onchange = () => address.set({ ...also, [key]: box.checked ? "1" : "" });
    return el("label", { title }, box, text);
  };
  /** @type {(key: string, text: string, options: string[][]) => HTMLElement} */
  const menu = (key, text, options) => {
    const select = el("select", { id: key }, ...options.map(([value, name]) => el("option", { value }, name)));
    select.value = address.get(key);
    select.onchange = () => address.set({ [key]: select.value });
    return labelled(text, select);
  };

  const { keys: totals, whole } = labelTotals(sides, column);
  const filters = [...new Set([...FILTER_NAMES.keys(), ...totals.keys()])].flatMap((key) => {
    const [values, chosen] = [[...(totals.get(key) ?? [])], address.get(FILTER_PREFIX + key)];
    if (!chosen && !values.some(([, total]) => total < whole || FILTER_NAMES.has(key))) return [];
    const listed = values.sort((a, b) => b[1] - a[1]).filter(([it], rank) => rank < MAX_OPTIONS || it === chosen);
    if (chosen && !totals.get(key)?.has(chosen)) listed.push([chosen, 0]);
    const options = listed.filter(([it]) => it).map(([it, total]) => [it, `${it} (${percent(total, whole)})`]);
    return menu(FILTER_PREFIX + key, FILTER_NAMES.get(key) ?? key, [["", "all"], ...options]);
  });
  const measures = types.map(({ name }) => [name, name]);
  return [
    toggle("flip", "Callers", "Puts the running functions first, and under each its callers"),
    frames.some((frame) => frame[3]) && toggle("fold", "Fold libraries", "Keeps only the frame that your code called"),
    frames.some((frame) => frame[2]) && toggle("lines", "Lines", "Tells a function's lines apart"),
    sides.length > 1 &&
      !scaling.isRequired &&
      toggle("absolute", "Absolute", "Does not scale the base to the new total", {}),
    types.length > 1 && menu("sample", "Show", measures),
    ...filters.slice(0, MAX_FILTERS),
  ].flatMap((control) => control || []);
}

/**
 * A download is of the whole capture, with the settings that the formats share.
 * @param {Address} address
 */
export function pointDownloadsAt(address) {
  for (const link of document.querySelectorAll("a[download]")) {
    const query = new URLSearchParams(location.search);
    query.set("format", link.textContent ?? "");
    for (const key of ["sample", "lines", "absolute"]) query.set(key, address.get(key));
    link.setAttribute("href", `?${query}`);
  }
}
