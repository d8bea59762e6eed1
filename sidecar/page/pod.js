// The pod's processes and its rules.

import { el, fill } from "../../profile/page/dom.js";
import { amount } from "../../profile/page/units.js";
import { now, sentence, span } from "./api.js";

/** @import { Process, Rule } from "./api.js" */

export class Processes {
  element = el("section", { id: "processes" });
  /** CPU is a rate, so it takes two readings. */
  last = { at: 0, seconds: new Map() };

  /** @param {Process[]} processes */
  show(processes) {
    const [before, at] = [this.last, performance.now() / 1000];
    this.last = { at, seconds: new Map(processes.map((it) => [it.pid, it.cpu_seconds])) };
    const containers = [...new Set(processes.map((it) => it.container))];
    const rows = containers.flatMap((container) =>
      processes
        .filter((it) => it.container === container)
        .map(({ pid, runtime, version, command, problem, ignored, cpu_seconds, memory_bytes }, index) => {
          const cores = (cpu_seconds - before.seconds.get(pid)) / (at - before.at);
          const tone = problem?.code === "unsupported_runtime" ? "muted" : "caveat";
          const reason = problem && el("div", { className: tone }, sentence(problem.message));
          const aside = ignored && el("div", { className: "muted" }, "Not the app: left out unless you choose it.");
          return el(
            "tr",
            {},
            el("td", { className: "tight" }, index === 0 && (container ?? "unknown")),
            el("td", { className: "number" }, `${pid}`),
            el("td", { className: "tight" }, runtime ? `${runtime} ${version ?? ""}` : "–"),
            el("td", { className: "number" }, cores >= 0 ? `${Math.round(100 * cores)}%` : "…"),
            el("td", { className: "number" }, amount(memory_bytes, "bytes")),
            el("td", { className: "command" }, el("span", { className: "code" }, command), aside, reason),
          );
        }),
    );
    const headings = ["Container", "#PID", "Runtime", "#CPU", "#Memory", "Command"];
    fill(this.element, el("h2", {}, "Processes"), listing(headings, rows, "The app has no process running."));
  }
}

/**
 * @param {Rule[]} rules
 * @returns {HTMLElement[]}
 */
export function ruleSection(rules) {
  const rows = rules.map(({ rule, state, ready_at, fired_at, problem }) => {
    const wait =
      ready_at && !problem ? ` for ${span(Math.max(1, Math.round((Date.parse(ready_at) - now()) / 1000)))}` : "";
    const reason = problem && el("div", { className: "caveat" }, sentence(problem.message));
    const cells = [
      el("td", {}, state.replace("_", " "), wait, reason),
      el("td", { className: "number" }, `${fired_at.length}`),
    ];
    return el("tr", {}, el("td", { className: "code tight" }, rule), ...cells);
  });
  return rows.length ? [el("h2", {}, "Rules"), listing(["Rule", "State", "#Fired in the last hour"], rows, "")] : [];
}

/**
 * @param {string[]} headings One that begins with # is over numbers.
 * @param {HTMLElement[]} rows
 * @param {string} ifEmpty
 * @returns {HTMLElement}
 */
export function listing(headings, rows, ifEmpty) {
  if (rows.length === 0) return el("p", { className: "muted" }, ifEmpty);
  const cells = headings.map((it) => el("th", { className: it.startsWith("#") ? "number" : "" }, it.replace("#", "")));
  return el("table", {}, el("thead", {}, el("tr", {}, ...cells)), el("tbody", {}, ...rows));
}
