// What stands above a profile's graph: its title, its downloads, and what a reader must know first.

import { el, fill } from "./dom.js";
import { vitalsRow } from "./vitals.js";

/** @import { Address } from "./address.js" */
/** @import { Data } from "./data.js" */

/** More notes than this would push the graph out of sight, so the rest are a click away. */
const MAX_OPEN_NOTES = 3;
const MAX_OPEN_FINDINGS = 3;

export class Heading {
  /** A saved file has no sidecar behind it. */
  isServed = location.protocol !== "file:" && /^\/v1\/captures\/\w+\/profile$/.test(location.pathname);
  scope = el("span", { id: "scope", className: "muted" });

  /** @param {Data} data */
  constructor({ title, outcome, findings, notes, vitals, formats }) {
    this.links = formats.map((format) => el("a", { download: "" }, format));
    const home = el("a", { className: "brand", href: "/", title: "This pod's captures" }, "podspy");
    this.header = el(
      "header",
      {},
      this.isServed ? home : el("span", { className: "brand" }, "podspy"),
      el("h1", {}, title, " ", this.isServed && swapLink()),
      this.isServed && el("nav", { ariaLabel: "Download" }, this.scope, ...this.links),
    );
    const isCaveat = (/** @type {string} */ note) => /\bNote: /.test(note);
    // In a comparison, each side's findings come among the notes, under the side's name and perhaps its pods'.
    const isFinding = (/** @type {string} */ note) => /^\w+: ([^:]+: )?Finding: /.test(note);
    const ofSides = notes.filter(isFinding).map((note) => note.replace("Finding: ", ""));
    const facts = notes.filter((note) => !isCaveat(note) && !isFinding(note)).map((note) => el("p", {}, note));
    const caveats = notes.filter(isCaveat).map((note) => el("p", { className: "caveat" }, note));
    const callouts = [...findings, ...ofSides].map((finding) => el("p", { className: "finding" }, finding));
    const warnings = outcome?.warnings.map((warning) => el("p", { className: "warning" }, warning)) ?? [];
    this.sections = [
      el("div", { id: "warnings" }, ...warnings),
      el("p", { id: "verdict" }, ...(outcome ? [el("strong", {}, outcome.headline), " ", outcome.verdict] : [])),
      el("div", { id: "findings" }, ...abridged(callouts, MAX_OPEN_FINDINGS, "findings")),
      el("div", { id: "vitals" }, ...vitals.map((it) => vitalsRow(it.container, it))),
      el("div", { id: "notes" }, ...facts, ...abridged(caveats, MAX_OPEN_NOTES, "notes")),
    ];
  }

  /**
   * A download is of the whole capture, with the settings that the formats share.
   * @param {Address} address
   * @param {boolean} isNarrowed Whether the view shows less than that.
   */
  pointDownloadsAt(address, isNarrowed) {
    fill(this.scope, isNarrowed ? "Download all, unfiltered" : "Download");
    for (const link of this.links) {
      const query = new URLSearchParams(location.search);
      query.set("format", link.textContent ?? "");
      for (const key of ["sample", "lines", "absolute"]) query.set(key, address.get(key));
      link.href = `?${query}`;
    }
  }
}

/**
 * @param {HTMLElement[]} lines
 * @param {number} most
 * @param {string} noun
 * @returns {HTMLElement[]}
 */
function abridged(lines, most, noun) {
  // The line that hides the rest would take the room of one more.
  if (lines.length <= most + 1) return lines;
  const rest = lines.slice(most);
  return [...lines.slice(0, most), el("details", {}, el("summary", {}, `${rest.length} more ${noun}`), ...rest)];
}

/**
 * Leads to the same comparison the other way round, if this is one.
 * @returns {HTMLElement | undefined}
 */
function swapLink() {
  const query = new URLSearchParams(location.search);
  const base = query.get("base");
  if (!base) return;
  query.set("base", location.pathname.split("/")[3]);
  return el("a", { id: "swap", href: `/v1/captures/${encodeURIComponent(base)}/profile?${query}` }, "⇄ Swap");
}
