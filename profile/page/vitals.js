// What each container used and what it was denied.

import { el } from "./dom.js";
import { amount, cores, signed } from "./units.js";

/**
 * One container over a span. A figure that could not be read is null.
 * @typedef {object} Vitals
 * @property {string} container
 * @property {number} seconds
 * @property {number} cores
 * @property {number | null} cpu_limit
 * @property {number | null} throttled
 * @property {number | null} run_queue_seconds
 * @property {number} memory_bytes
 * @property {number} memory_change_bytes
 * @property {number | null} memory_limit_bytes
 * @property {number} oom_kills
 */

/** A smaller change of memory is not worth a reader's attention. */
const MIN_MEMORY_CHANGE = 1 << 20;

/**
 * @param {string} container
 * @param {Vitals | undefined} vitals Without them the row only holds their place.
 * @returns {HTMLElement}
 */
export function vitalsRow(container, vitals) {
  const name = el("strong", { className: "container" }, container);
  if (!vitals) {
    const figures = [gauge("cpu", "CPU"), gauge("throttled", "Throttled"), gauge("queue", "CPU wait")];
    return el("div", { className: "vitals" }, name, ...figures, gauge("memory", "Memory"));
  }
  const { cpu_limit, throttled, run_queue_seconds, memory_bytes, memory_limit_bytes, oom_kills } = vitals;
  const wait =
    run_queue_seconds === null ? "unknown" : `${Math.round((1000 * run_queue_seconds) / vitals.seconds)} ms/s`;
  const change = Math.abs(vitals.memory_change_bytes) >= MIN_MEMORY_CHANGE && vitals.memory_change_bytes;
  const memory = `${memoryText(vitals)}${change ? `, ${signed(size(change))}` : ""}`;
  return el(
    "div",
    { className: "vitals" },
    name,
    gauge("cpu", "CPU", cpuText(vitals), cpu_limit && vitals.cores / cpu_limit),
    gauge("throttled", "Throttled", throttledText(vitals), throttled),
    gauge("queue", "CPU wait", wait),
    gauge("memory", "Memory", memory, memory_limit_bytes && memory_bytes / memory_limit_bytes),
    oom_kills > 0 && el("strong", { className: "failure" }, killsText(vitals)),
  );
}

const EXPLANATIONS = new Map([
  ["cpu", "The CPU time that it used in a second, against its limit"],
  ["throttled", "The share of the CPU limit's periods in which it was stopped at the limit"],
  ["queue", "How long its threads could have run and had no CPU, added up, in each second"],
  ["memory", "Its working set, against its limit"],
]);

/**
 * @param {string} kind
 * @param {string} label
 * @param {string} text
 * @param {number | null} share Of the bar under it, which is left out if this is null.
 * @returns {HTMLElement}
 */
function gauge(kind, label, text = "…", share = null) {
  const className = `gauge ${kind} ${share === null ? "" : "has-bar"}`;
  const title = EXPLANATIONS.get(kind);
  const element = el("span", { className, title }, el("span", { className: "muted" }, label), " ", text);
  element.style.setProperty("--share", `${100 * Math.min(share ?? 0, 1)}%`);
  return element;
}

/**
 * @param {Vitals} vitals
 * @returns {string}
 */
export function cpuText({ cores: used, cpu_limit }) {
  return cpu_limit === null ? `${cores(used)} cores` : `${cores(used)} of ${cores(cpu_limit)} cores`;
}

/**
 * @param {Vitals} vitals
 * @returns {string}
 */
export function throttledText({ throttled, cpu_limit }) {
  if (throttled !== null) return `${Math.round(100 * throttled)}%`;
  return cpu_limit === null ? "no limit" : "unknown";
}

/**
 * @param {Vitals} vitals
 * @returns {string}
 */
export function memoryText({ memory_bytes, memory_limit_bytes }) {
  return memory_limit_bytes === null ? size(memory_bytes) : `${size(memory_bytes)} of ${size(memory_limit_bytes)}`;
}

/**
 * @param {Vitals} vitals
 * @returns {string}
 */
export function killsText({ oom_kills }) {
  return `${oom_kills} OOM kill${oom_kills === 1 ? "" : "s"}`;
}

/**
 * Bytes to three figures, since a working set changes faster than anyone can read its decimals.
 * @param {number} bytes
 * @returns {string}
 */
export function size(bytes) {
  return amount(bytes, "bytes").replace(/[\d.]+/, (number) => `${Number(Number(number).toPrecision(3))}`);
}
