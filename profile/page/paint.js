// How a frame looks, and what is said of it.

import { relative } from "./compare.js";
import { el } from "./dom.js";
import { amount, percent } from "./units.js";

/** @import { Call } from "./calls.js" */
/** @import { Comparison } from "./compare.js" */
/** @import { Tree } from "./tree.js" */

/**
 * @typedef {object} Shown
 * @property {Tree} tree
 * @property {Comparison} [comparison]
 * @property {Call} zoom
 * @property {boolean[]} [isMatch] By caption, while there is a search.
 */

export const DARK = matchMedia("(prefers-color-scheme: dark)");

/**
 * The app's code is warm and a library's is cool. In a comparison red grew, blue shrank, and grey may be chance.
 * src/formats/svg/colours.rs gives the SVG the same.
 * @param {Shown} shown
 * @param {Call} call
 * @returns {string}
 */
export function colour({ tree, comparison, isMatch }, call) {
  const { name, isLibrary } = tree.captions[call.caption];
  const shade = [...name.slice(-12)].reduce((hash, letter) => (hash * 31 + letter.charCodeAt(0)) % 997, 0) / 997;
  /** @type {(hue: number, saturation: number, light: number, dark: number) => string} */
  const hsl = (hue, saturation, light, dark) =>
    DARK.matches ? `hsl(${hue} ${0.7 * saturation}% ${dark}%)` : `hsl(${hue} ${saturation}% ${light}%)`;
  if (comparison) {
    const change = (call.total - call.baseTotal) / Math.max(Math.abs(call.total), Math.abs(call.baseTotal), 1);
    const strength = comparison.isNoise(call) ? 0 : Math.min(1, Math.abs(change));
    return hsl(change > 0 ? 4 : 214, 95 * Math.sqrt(strength), 88 - 18 * strength, 27 + 13 * strength);
  }
  if (isMatch?.[call.caption]) return hsl(288, 80, 78, 42);
  if (!call.parent || name.startsWith("[")) return hsl(0, 0, 85, 30);
  if (isLibrary) return hsl(200 + 22 * shade, 38, 80 + 7 * shade, 26 + 7 * shade);
  return hsl(16 + 28 * shade, 96, 69, 33);
}

/**
 * @param {Shown} shown
 * @param {Call} call
 * @returns {HTMLElement[]}
 */
export function describe({ tree: { captions, unit, whole, isRetained }, comparison }, call) {
  const { name, place } = captions[call.caption];
  /** @param {number} value */
  const share = (value) => `${amount(value, unit)} (${percent(value, whole)})`;
  const own = call.own === null ? "" : ` · ${isRetained ? "These objects" : "Self"} ${share(call.own)}`;
  const figures = comparison
    ? `${comparison.describe(call)} · ${relative(call.baseTotal, call.total)}`
    : `Total ${share(call.total)}${own}`;
  return [el("div", { className: "code" }, name), el("div", { className: "muted" }, place), el("div", {}, figures)];
}

/**
 * @param {boolean} isDiff
 * @param {boolean} knowsNoise
 * @param {boolean} isOfHeap
 * @returns {HTMLElement[]}
 */
export function legend(isDiff, knowsNoise, isOfHeap) {
  const noise = isOfHeap ? "same" : "same, or ~ noise";
  const ofOne = isOfHeap
    ? { app: "holders, from their roots down", noise: "no name in the app" }
    : { app: "your code", library: "libraries" };
  const keys = isDiff
    ? { grew: "grew", shrank: "shrank", ...(knowsNoise && { noise }), "": "Width is both together" }
    : ofOne;
  return Object.entries(keys).map(([kind, text]) => el("span", { className: kind && `key ${kind}` }, text));
}
