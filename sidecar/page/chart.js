// Draws history's CPU, throttling and memory, one lane above the other on one axis of time.

import { cores } from "../../profile/page/units.js";
import { size } from "../../profile/page/vitals.js";
import { clock } from "./api.js";
import { scaleTop, stretches, ticksBetween } from "./series.js";

/** @import { Vitals } from "../../profile/page/vitals.js" */
/** @import { Step } from "./series.js" */

/**
 * @typedef {object} Lane
 * @property {"cpu" | "throttled" | "memory"} name
 * @property {string} title
 * @property {(vitals: Vitals) => number | null} value
 * @property {(vitals: Vitals) => number} [rise] Over the step, of a value that is read at its end.
 * @property {(vitals: Vitals) => number | null} limit
 * @property {(value: number) => string} text
 * @property {number} least The lowest top of its scale.
 * @property {number} base Of its units.
 */

/** @type {Lane[]} */
export const LANES = [
  {
    name: "cpu",
    title: "CPU, in cores",
    value: (it) => it.cores,
    limit: (it) => it.cpu_limit,
    text: cores,
    least: 0.01,
    base: 10,
  },
  {
    name: "throttled",
    title: "Throttled periods",
    value: (it) => it.throttled,
    limit: () => null,
    text: (share) => `${Math.round(100 * share)}%`,
    least: 1,
    base: 10,
  },
  {
    name: "memory",
    title: "Memory",
    value: (it) => it.memory_bytes,
    rise: (it) => it.memory_change_bytes,
    limit: (it) => it.memory_limit_bytes,
    text: size,
    least: 1 << 20,
    base: 1024,
  },
];

const GUTTER = 60;
const TITLE_HEIGHT = 21;
const PLOT_HEIGHT = 42;
export const LANE_HEIGHT = TITLE_HEIGHT + PLOT_HEIGHT;
const AXIS_HEIGHT = 20;
export const CHART_HEIGHT = LANES.length * LANE_HEIGHT + AXIS_HEIGHT;
const TICK_WIDTH = 110;
const MIN_LABELLED_GAP = 56;
/** home.css has this many colours for containers. */
const COLOURS = 6;

/** Turns times into distances from the chart's left edge, and back. */
export class Axis {
  /**
   * @param {Step[]} steps At least one.
   * @param {number} width
   */
  constructor(steps, width) {
    this.from = steps[0].from;
    this.to = steps[steps.length - 1].to;
    this.width = width;
  }

  /** @param {number} time */
  x(time) {
    return GUTTER + ((time - this.from) / (this.to - this.from)) * (this.width - GUTTER);
  }

  /** @param {number} x */
  time(x) {
    return this.from + ((x - GUTTER) / (this.width - GUTTER)) * (this.to - this.from);
  }
}

/**
 * The class that gives a container its colour.
 * @param {number} index
 * @returns {string}
 */
export function colourClass(index) {
  return `colour-${index % COLOURS}`;
}

/**
 * @param {Step[]} steps
 * @param {string[]} containers
 * @param {Axis} axis
 * @returns {SVGElement}
 */
export function drawChart(steps, containers, axis) {
  const bottom = LANES.length * LANE_HEIGHT;
  const ticks = ticksBetween(axis.from, axis.to, (axis.width - GUTTER) / TICK_WIDTH).flatMap((time) => {
    const x = axis.x(time);
    if (x > axis.width - TICK_WIDTH / 4) return [];
    const label = shape("text", { class: "middle", x, y: bottom + 16 }, clock(time));
    return [shape("path", { class: "rule", d: `M${x} ${bottom}v4` }), label];
  });
  const gaps = steps.filter((step) => step.containers.length === 0).flatMap((step) => drawGap(step, axis));
  return shape(
    "svg",
    { width: axis.width, height: CHART_HEIGHT, "aria-hidden": "true" },
    ...LANES.map((lane, index) =>
      shape("g", { transform: `translate(0 ${index * LANE_HEIGHT})` }, ...drawLane(lane, steps, containers, axis)),
    ),
    ...gaps,
    shape("text", { x: 0, y: bottom + 16 }, "UTC"),
    ...ticks,
  );
}

/**
 * @param {Lane} lane
 * @param {Step[]} steps
 * @param {string[]} containers
 * @param {Axis} axis
 * @returns {SVGElement[]}
 */
function drawLane(lane, steps, containers, axis) {
  const all = steps.flatMap((step) => step.containers);
  const [values, limits] = [lane.value, lane.limit].map((read) => all.flatMap((it) => read(it) ?? []));
  const top = scaleTop(values, limits, lane.least, lane.base);
  const y = (/** @type {number} */ value) => LANE_HEIGHT - PLOT_HEIGHT * Math.min(Math.max(value / top, 0), 1);

  const series = containers.map((container, index) => {
    const lines = stretches(steps, container, (it) => lane.value(it) !== null).flatMap((stretch) => {
      const corners = stretch.flatMap(({ from, to, vitals }) => {
        const value = lane.value(vitals) ?? 0;
        return [`${axis.x(from)} ${y(value - (lane.rise?.(vitals) ?? 0))}`, `${axis.x(to)} ${y(value)}`];
      });
      const d = `M${corners.join("L")}`;
      const area = `${d}V${LANE_HEIGHT}H${axis.x(stretch[0].from)}Z`;
      return [shape("path", { class: "area", d: area }), shape("path", { class: `line ${lane.name}`, d })];
    });
    const limited = stretches(steps, container, (it) => (lane.limit(it) ?? Infinity) <= 1.001 * top).map((stretch) => {
      const corners = stretch.map(
        ({ from, to, vitals }) => `${axis.x(from)} ${y(lane.limit(vitals) ?? 0)}H${axis.x(to)}`,
      );
      return shape("path", { class: "limit", d: `M${corners.join("L")}` });
    });
    return shape("g", { class: colourClass(index) }, ...lines, ...limited);
  });
  const kills = lane.name === "memory" ? steps.filter((step) => step.containers.some((it) => it.oom_kills > 0)) : [];
  const remark = values.length === 0 ? "none: no container has a CPU limit that can be read" : "";
  return [
    shape("rect", { class: "plot", x: GUTTER, y: TITLE_HEIGHT, width: axis.width - GUTTER, height: PLOT_HEIGHT }),
    shape("text", { x: GUTTER, y: TITLE_HEIGHT - 5 }, ...laneTitle(lane, all, containers, kills.length > 0)),
    shape("text", { class: "end", x: GUTTER - 6, y: TITLE_HEIGHT + 9 }, lane.text(top)),
    shape("text", { class: "end", x: GUTTER - 6, y: LANE_HEIGHT }, "0"),
    shape("text", { x: GUTTER + 8, y: LANE_HEIGHT - 16 }, remark),
    ...series,
    ...kills.map(({ from, to }) => {
      const x = axis.x((from + to) / 2);
      return shape("path", { class: "kill", d: `M${x} ${LANE_HEIGHT}V${TITLE_HEIGHT + 7}l-4 -7h8l-4 7` });
    }),
  ];
}

/**
 * The lane's name, and a key to its marks.
 * @param {Lane} lane
 * @param {Vitals[]} all Oldest first.
 * @param {string[]} containers
 * @param {boolean} hasKills
 * @returns {SVGElement[]}
 */
function laneTitle(lane, all, containers, hasKills) {
  const limits = containers.flatMap((container, index) => {
    const latest = all.findLast((it) => it.container === container);
    const limit = latest && lane.limit(latest);
    return limit ? shape("tspan", { class: `key ${colourClass(index)}`, dx: 14 }, `╌ limit ${lane.text(limit)}`) : [];
  });
  const kills = hasKills ? [shape("tspan", { class: "key kills", dx: 14 }, "▼ OOM kill")] : [];
  return [shape("tspan", { class: "title" }, lane.title), ...kills, ...limits];
}

/**
 * @param {Step} gap
 * @param {Axis} axis
 * @returns {SVGElement[]}
 */
function drawGap({ from, to }, axis) {
  const [x, width] = [axis.x(from), axis.x(to) - axis.x(from)];
  const bands = LANES.map((_, index) =>
    shape("rect", { class: "gap", x, y: index * LANE_HEIGHT + TITLE_HEIGHT, width, height: PLOT_HEIGHT }),
  );
  const label = shape("text", { class: "middle", x: x + width / 2, y: LANE_HEIGHT - 16 }, "no data");
  return width < MIN_LABELLED_GAP ? bands : [...bands, label];
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(SVGElement | string)[]} children
 * @returns {SVGElement}
 */
function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
  element.append(...children);
  return element;
}
