// The containers' vitals now, and the chart of their history.

import { el, fill } from "../../profile/page/dom.js";
import { vitalsRow } from "../../profile/page/vitals.js";
import { sentence } from "./api.js";
import { colourClass } from "./chart.js";
import { Picker } from "./picker.js";
import { stepsOf } from "./series.js";

/** @import { Past, Process, Report } from "./api.js" */
/** @import { Lane } from "./chart.js" */

/** The range of `last` that the sidecar takes, in seconds. */
const [MIN_AGE, MAX_AGE] = [0.1, 3600];
const HISTORY_IS_OFF = "For a chart of the past, switch history on: kubectl annotate pod NAME podspy/history=5m";

export class Health {
  hint = el("span", { className: "muted" });
  rows = el("div", { id: "now" });
  /** @type {string[]} A container keeps its place, and so its colour. */
  containers = [];
  /** @type {{report: Report, at: number} | undefined} With the time of its arrival, by a clock that is never set. */
  latest;

  /**
   * @param {(kind: string) => boolean} isOffered
   * @param {(settings: URLSearchParams) => void} start
   */
  constructor(isOffered, start) {
    const memoryKind = () => (isOffered("heap") && !isOffered("growth") ? "heap" : "growth");
    this.picker = new Picker(
      (/** @type {Lane} */ lane) => (lane.name === "memory" ? memoryKind() : "cpu"),
      (kind, from, to) => start(this.settingsOf(kind, from, to)),
    );
    const heading = el("div", { className: "toolbar" }, el("h2", {}, "Vitals"), this.hint);
    this.element = el("section", { id: "health" }, heading, this.rows, this.picker.element);
  }

  /**
   * Makes room for the vitals, which take a moment to measure, so that nothing moves when they come.
   * @param {Process[]} processes
   * @param {Past} past
   */
  prepare(processes, past) {
    this.picker.element.hidden = past.settings === null;
    fill(this.hint, past.settings ? "Drag across the chart for the flame graph of that time" : HISTORY_IS_OFF);
    if (!this.latest) this.list(processes.flatMap((it) => (it.container && !it.ignored ? it.container : [])));
  }

  /** @param {Report} report */
  show(report) {
    this.latest = { report, at: performance.now() };
    const named = [report.now, ...report.history].flatMap((point) => point.containers.map((it) => it.container));
    this.list(named);
    this.picker.show(stepsOf(report), this.containers);
  }

  /** @param {string[]} containers */
  list(containers) {
    this.containers = [...new Set([...this.containers, ...containers])];
    const rows = this.containers.map((name, index) => {
      const vitals = this.latest?.report.now.containers.find((it) => it.container === name);
      const row = vitalsRow(name, vitals);
      row.classList.add(colourClass(index));
      if (vitals || !this.latest) return row;
      return fill(row, row.firstChild, el("span", { className: "caveat" }, "No figures now"));
    });
    const notes = this.latest?.report.notes.map((it) => el("div", { className: "caveat" }, sentence(it.message))) ?? [];
    fill(this.rows, ...rows, ...notes);
  }

  /**
   * The sidecar counts back from its own present, and this machine's clock may be far from it.
   * @param {string} kind
   * @param {number} from
   * @param {number} to
   * @returns {URLSearchParams}
   */
  settingsOf(kind, from, to) {
    const present = this.latest ? Date.parse(this.latest.report.now.at) + performance.now() - this.latest.at : to;
    const age = (/** @type {number} */ time) => Math.min(Math.max((present - time) / 1000, MIN_AGE), MAX_AGE);
    const [last, until] = [age(from), Math.min(age(to), age(from) - MIN_AGE)].map((it) => `${it.toFixed(2)}s`);
    // A heap is a snapshot, and the one at the span's end holds what the span added.
    return new URLSearchParams(kind === "heap" ? { kind, last: `${age(to).toFixed(2)}s` } : { kind, last, until });
  }
}
