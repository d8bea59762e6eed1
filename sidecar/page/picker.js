// The chart of history, on which a span is chosen by a drag or with the keyboard.

import { el, fill } from "../../profile/page/dom.js";
import { cpuText, killsText, memoryText, throttledText } from "../../profile/page/vitals.js";
import { clock, span } from "./api.js";
import { Axis, CHART_HEIGHT, colourClass, drawChart, LANE_HEIGHT, LANES } from "./chart.js";

/** @import { Lane } from "./chart.js" */
/** @import { Step } from "./series.js" */

/** A pointer that moves less than this has only pointed. */
const MIN_DRAG = 5;
const CHART_HELP =
  "Chart of history. Left and right move in time, and with Shift choose a span. Up and down choose CPU or memory. " +
  "Enter opens the span's flame graph.";

export class Picker {
  drawing = el("div");
  band = el("div", { id: "band", hidden: true });
  readout = el("div", { id: "readout", role: "status", hidden: true });
  element = el(
    "div",
    { id: "chart", tabIndex: 0, role: "application", ariaLabel: CHART_HELP },
    this.drawing,
    this.band,
    this.readout,
  );
  /** @type {Step[]} */
  steps = [];
  /** @type {string[]} */
  containers = [];
  /** @type {{anchor: number, cursor: number} | undefined} Times, which outlast the arrival of new steps. */
  choice;
  lane = 0;
  /** @type {number | undefined} Where the pointer went down, while it is down. */
  pressedAt;

  /**
   * @param {(lane: Lane) => string} kindFor The kind of capture that a lane gives.
   * @param {(kind: string, from: number, to: number) => void} take
   */
  constructor(kindFor, take) {
    this.kindFor = kindFor;
    this.take = take;
    const { element } = this;
    element.style.height = `${CHART_HEIGHT}px`;
    element.onpointerdown = (event) => this.beginDrag(event);
    element.onpointermove = (event) => this.follow(event);
    element.onpointerup = (event) => this.endDrag(event);
    element.onpointercancel = () => this.clear();
    // A finger leaves as it is lifted, and its figures should stay.
    element.onpointerleave = (event) => event.pointerType !== "touch" && this.clear();
    element.onblur = () => this.clear();
    element.onkeydown = (event) => this.press(event);
    new ResizeObserver(() => this.draw()).observe(element);
  }

  /**
   * @param {Step[]} steps
   * @param {string[]} containers
   */
  show(steps, containers) {
    // The chart must not move under a drag.
    if (this.pressedAt !== undefined) return;
    this.steps = steps;
    this.containers = containers;
    this.draw();
  }

  draw() {
    const waiting = el("p", { className: "muted" }, "History has no vitals yet.");
    fill(this.drawing, this.steps.length ? drawChart(this.steps, this.containers, this.axis()) : waiting);
    this.mark();
  }

  axis() {
    return new Axis(this.steps, this.element.clientWidth);
  }

  /**
   * The index of the step that is nearest to a time.
   * @param {number} time
   */
  indexAt(time) {
    return Math.max(
      0,
      this.steps.findLastIndex((step) => step.from <= time),
    );
  }

  /** @returns {Step[]} */
  chosen() {
    if (!this.choice) return [];
    const ends = [this.choice.anchor, this.choice.cursor].map((time) => this.indexAt(time));
    return this.steps.slice(Math.min(...ends), Math.max(...ends) + 1);
  }

  clear() {
    this.choice = undefined;
    this.pressedAt = undefined;
    this.mark();
  }

  /** @param {PointerEvent} event */
  beginDrag(event) {
    if (event.button !== 0 || this.steps.length === 0) return;
    this.follow(event);
    this.pressedAt = event.clientX;
    this.element.setPointerCapture(event.pointerId);
  }

  /** @param {PointerEvent} event */
  follow({ clientX, clientY }) {
    if (this.steps.length === 0) return;
    const { left, top } = this.element.getBoundingClientRect();
    const cursor = this.axis().time(clientX - left);
    if (this.pressedAt === undefined || !this.choice) {
      this.choice = { anchor: cursor, cursor };
      this.lane = clamp(Math.floor((clientY - top) / LANE_HEIGHT), LANES.length);
    }
    this.choice.cursor = cursor;
    this.mark();
  }

  /** @param {PointerEvent} event */
  endDrag({ clientX }) {
    const hasDragged = this.pressedAt !== undefined && Math.abs(clientX - this.pressedAt) >= MIN_DRAG;
    this.pressedAt = undefined;
    if (hasDragged) this.open();
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    if (this.steps.length === 0 || event.altKey || event.ctrlKey || event.metaKey) return;
    const last = this.steps.length - 1;
    const at = this.choice ? this.indexAt(this.choice.cursor) : last + 1;
    const moves = new Map([
      ["ArrowLeft", at - 1],
      ["ArrowRight", at + 1],
      ["PageUp", at - 10],
      ["PageDown", at + 10],
      ["Home", 0],
      ["End", last],
      ["ArrowUp", at],
      ["ArrowDown", at],
    ]);
    const target = moves.get(event.key);
    if (event.key === "Escape") this.clear();
    else if (event.key === "Enter") this.open();
    else if (target === undefined) return;
    else {
      // A step's edges may move by a moment with the next report, so its middle stands for it.
      const { from, to } = this.steps[clamp(target, this.steps.length)];
      const cursor = (from + to) / 2;
      const laneChange = Number(event.key === "ArrowDown") - Number(event.key === "ArrowUp");
      const keepsAnchor = event.shiftKey || laneChange !== 0;
      this.choice = { anchor: keepsAnchor && this.choice ? this.choice.anchor : cursor, cursor };
      this.lane = clamp(this.lane + laneChange, LANES.length);
      this.mark();
    }
    event.preventDefault();
  }

  open() {
    const chosen = this.chosen();
    if (chosen.length) this.take(this.kindFor(LANES[this.lane]), chosen[0].from, chosen[chosen.length - 1].to);
    this.clear();
  }

  /** Marks the chosen steps, and says what they hold. */
  mark() {
    const chosen = this.chosen();
    this.band.hidden = this.readout.hidden = chosen.length === 0;
    if (chosen.length === 0) return;
    const [axis, from, to] = [this.axis(), chosen[0].from, chosen[chosen.length - 1].to];
    const [left, right] = [axis.x(from), axis.x(to)];
    Object.assign(this.band.style, { left: `${left}px`, width: `${right - left}px` });
    this.band.style.setProperty("--lane", `${this.lane * LANE_HEIGHT}px`);
    this.band.style.setProperty("--lane-height", `${LANE_HEIGHT}px`);

    const kind = this.kindFor(LANES[this.lane]);
    const gesture =
      this.pressedAt !== undefined ? "Let go" : chosen.length > 1 ? "Press Enter" : "Drag, or press Enter,";
    fill(
      this.readout,
      el("strong", {}, `${clock(from)} to ${clock(to)} UTC, ${span(Math.ceil((to - from) / 1000))}`),
      ...(chosen.length === 1 ? this.describe(chosen[0]) : []),
      el("div", { className: "muted" }, `${gesture} for the flame graph of ${kind}`),
    );
    const width = this.readout.offsetWidth;
    const beside = right + 8 + width <= axis.width ? right + 8 : left - 8 - width;
    this.readout.style.left = `${Math.max(0, beside)}px`;
  }

  /**
   * @param {Step} step
   * @returns {HTMLElement[]}
   */
  describe({ containers }) {
    if (containers.length === 0) return [el("div", {}, "No container was running, or none was read.")];
    return containers.map((it) => {
      const throttled = it.throttled !== null && `throttled ${throttledText(it)}`;
      const figures = [cpuText(it), throttled, memoryText(it), it.oom_kills > 0 && killsText(it)].filter(Boolean);
      const className = `container ${colourClass(this.containers.indexOf(it.container))}`;
      return el("div", {}, el("span", { className }, it.container), `: ${figures.join(", ")}`);
    });
  }
}

/**
 * The nearest index of a list of this length.
 * @param {number} index
 * @param {number} length
 * @returns {number}
 */
function clamp(index, length) {
  return Math.min(Math.max(index, 0), length - 1);
}
