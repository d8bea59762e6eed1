// History's vitals as steps in time, and the scales that they are drawn on. Times are the pod's, in milliseconds.

/** @import { Vitals } from "../../profile/page/vitals.js" */
/** @import { Report } from "./api.js" */

/** @typedef {{from: number, to: number, containers: Vitals[]}} Step A step with no container is a gap. */

/** A step may begin this share of its length after the one before has ended, and leave no gap. */
const MAX_SLACK = 0.5;
/** The step that is under way is missing only once it is this many steps overdue. */
const MAX_OVERDUE_STEPS = 2.5;
const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600];
const ROUND_NUMBERS = [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10];

/**
 * Each step begins where the one before ends.
 * @param {Report} report
 * @returns {Step[]}
 */
export function stepsOf({ now, history }) {
  /** @type {Step[]} */
  const steps = [];
  let longest = 0;
  for (const { at, containers } of history) {
    const length = 1000 * Math.max(0, ...containers.map((it) => it.seconds));
    const to = Date.parse(at);
    let from = steps.at(-1)?.to ?? to - length;
    if (to <= from) continue;
    if (length > 0 && to - from > (1 + MAX_SLACK) * length) {
      steps.push({ from, to: to - length, containers: [] });
      from = to - length;
    }
    const gap = steps.at(-1)?.containers.length === 0 && containers.length === 0 ? steps.pop() : undefined;
    steps.push({ from: gap?.from ?? from, to, containers });
    longest = Math.max(longest, length);
  }
  const [end, present] = [steps.at(-1)?.to, Date.parse(now.at)];
  if (end && present - end > MAX_OVERDUE_STEPS * longest) steps.push({ from: end, to: present, containers: [] });
  return steps;
}

/**
 * One container's stretches of unbroken steps, as far as `has` accepts them.
 * @param {Step[]} steps
 * @param {string} container
 * @param {(vitals: Vitals) => boolean} has
 * @returns {{from: number, to: number, vitals: Vitals}[][]}
 */
export function stretches(steps, container, has) {
  /** @type {{from: number, to: number, vitals: Vitals}[][]} */
  const found = [[]];
  for (const { from, to, containers } of steps) {
    const vitals = containers.find((it) => it.container === container);
    if (vitals && has(vitals)) found[found.length - 1].push({ from, to, vitals });
    else found.push([]);
  }
  return found.filter((stretch) => stretch.length > 0);
}

/**
 * The top of a scale. A limit that is far above the values is left off it, since they would look flat.
 * @param {number[]} values
 * @param {number[]} limits
 * @param {number} least
 * @param {number} base Of the units: 1024 for bytes, and otherwise 10.
 * @returns {number}
 */
export function scaleTop(values, limits, least, base) {
  const highest = values.reduce((a, b) => Math.max(a, b), least);
  const wanted = limits.reduce((top, limit) => (limit <= 4 * highest ? Math.max(top, limit) : top), highest);
  const unit = base ** Math.floor(Math.log(wanted) / Math.log(base));
  const power = unit * 10 ** Math.floor(Math.log10(wanted / unit));
  return power * (ROUND_NUMBERS.find((number) => number * power >= wanted * 0.999) ?? 10);
}

/**
 * Round times between two, and no more than `most` of them.
 * @param {number} from
 * @param {number} to
 * @param {number} most
 * @returns {number[]}
 */
export function ticksBetween(from, to, most) {
  const apart = 1000 * (TICK_SECONDS.find((seconds) => (to - from) / (1000 * seconds) <= most) ?? 3600);
  const first = Math.ceil(from / apart) * apart;
  return Array.from({ length: Math.floor((to - first) / apart) + 1 }, (_, index) => first + index * apart);
}
