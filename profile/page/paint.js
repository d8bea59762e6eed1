// How a frame looks, and what is said of it.

import { el } from "./dom.js";
import { amount, percent, signed } from "./units.js";

/** @import { Call } from "./calls.js" */
/** @import { Tree } from "./tree.js" */

export const DARK = matchMedia("(prefers-color-scheme: dark)");

/**
 * The app's code is warm and a library's is cool. In a comparison red grew and blue shrank.
 * @param {Tree} tree
 * @param {Call} call
 * @param {boolean} isMatch
 * @returns {string}
 */
export function colour(tree, call, isMatch) {
  const { name, isLibrary } = tree.captions[call.caption];
  const shade = [...name.slice(-12)].reduce((hash, letter) => (hash * 31 + letter.charCodeAt(0)) % 997, 0) / 997;
  /** @type {(hue: number, saturation: number, light: number, dark: number) => string} */
  const hsl = (hue, saturation, light, dark) =>
    DARK.matches ? `hsl(${hue} ${0.7 * saturation}% ${dark}%)` : `hsl(${hue} ${saturation}% ${light}%)`;
  if (tree.isDiff) {
    const change = (call.total - call.baseTotal) / Math.max(Math.abs(call.total), Math.abs(call.baseTotal), 1);
    const strength = Math.min(1, Math.abs(change));
    return hsl(change > 0 ? 4 : 214, 95 * Math.sqrt(strength), 88 - 18 * strength, 27 + 13 * strength);
  }
  if (isMatch) return hsl(288, 80, 78, 42);
  if (!call.parent || name.startsWith("[")) return hsl(0, 0, 85, 30);
  if (isLibrary) return hsl(200 + 22 * shade, 38, 80 + 7 * shade, 26 + 7 * shade);
  return hsl(16 + 28 * shade, 96, 69, 33);
}

/**
 * @param {Tree} tree
 * @param {Call} call
 * @returns {HTMLElement[]}
 */
export function describe({ captions, unit, whole, isDiff }, call) {
  const { name, place } = captions[call.caption];
  /** @param {number} value */
  const share = (value) => `${amount(value, unit)} (${percent(value, whole)})`;
  const change = call.total - call.baseTotal;
  const figures = isDiff
    ? `${amount(call.baseTotal, unit)} → ${amount(call.total, unit)} · ${signed(amount(change, unit))}`
    : `Total ${share(call.total)}${call.own === null ? "" : ` · Self ${share(call.own)}`}`;
  return [el("div", { className: "code" }, name), el("div", { className: "muted" }, place), el("div", {}, figures)];
}

/**
 * @param {boolean} isDiff
 * @returns {HTMLElement[]}
 */
export function legend(isDiff) {
  const keys = isDiff
    ? { grew: "grew", shrank: "shrank", "": "Width is the two together" }
    : { app: "your code", library: "libraries" };
  return Object.entries(keys).map(([kind, text]) => el("span", { className: kind && `key ${kind}` }, text));
}
