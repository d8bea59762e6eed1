// The flame graph. Only the rows in sight are drawn, so depth costs nothing.

import { lineage } from "./calls.js";
import { el, fill } from "./dom.js";
import { colour, DARK, describe } from "./paint.js";

/** @import { Call } from "./calls.js" */
/** @import { Shown } from "./paint.js" */
/** @import { Tree } from "./tree.js" */

/**
 * @typedef {object} Box
 * @property {Call} call
 * @property {number} row
 * @property {number} x
 * @property {number} width
 * @property {Box} [above]
 * @property {number} lastRow Of the boxes under it.
 */

const ROW = 20;
const PADDING = 4;
const MIN_WIDTH = 1;
/** A narrower signpost would have no room for a name. */
const MIN_SIGNPOST_WIDTH = 48;
/** The graph counts on this many rows being in the window, however much stands above it. */
const MIN_ROWS_IN_SIGHT = 9;
const HELP = "Flame graph. Arrow keys move, Enter zooms in, Backspace zooms out and Escape shows all.";

export class Flame {
  canvas = el("canvas");
  sheet = el("div", {}, this.canvas);
  scroller = el("div", { id: "flame", tabIndex: 0, role: "application", ariaLabel: HELP }, this.sheet);
  signposts = el("div", { id: "signposts" });
  element = el("div", { id: "graph" }, this.scroller, this.signposts);
  /** @type {Box[]} */
  signposted = [];
  tip = el("div", { id: "tip", role: "status", hidden: true });
  request = 0;
  /** How much of the graph was below the window's edge when it opened. It can scroll that much past its last row. */
  overhang = 0;
  /** @type {Box[][]} */
  rows = [];
  /** @type {Box | undefined} */
  cursor;
  /** @type {Shown | undefined} */
  shown;

  /** @param {(call: Call) => void} zoomTo */
  constructor(zoomTo) {
    this.zoomTo = zoomTo;
    this.canvas.onmousemove = (event) => this.point(this.boxAt(event), event.clientX);
    this.canvas.onmouseleave = () => this.point(undefined);
    this.canvas.onclick = (event) => {
      const box = this.boxAt(event);
      if (box) zoomTo(box.call);
    };
    this.scroller.onscroll = () => this.draw();
    this.scroller.onblur = () => this.point(undefined);
    this.scroller.onkeydown = (event) => this.press(event);
    DARK.addEventListener("change", () => this.draw());
    new ResizeObserver(() => this.layOut()).observe(this.sheet);
  }

  /** @param {Shown} shown */
  show(shown) {
    const [before, { zoom }] = [this.shown, shown];
    this.shown = shown;
    if (zoom === before?.zoom) return this.draw();
    this.layOut(true);
    if (!before) this.allowForOverhang();
    const path = lineage(zoom);
    if (before && path[0] === lineage(before.zoom)[0]) return this.reveal(path.length - 1);
    // A framework's trunk may be a hundred frames long, and what matters is at its end.
    const isHot = (/** @type {Box} */ box) => box.width >= this.sheet.clientWidth / 5;
    const end = zoom.own === null ? 0 : this.rows.findLastIndex((row) => row.some(isHot));
    this.scroller.scrollTop = Math.max(path.length - 3, end + 4 - Math.floor(this.heightInSight() / ROW)) * ROW;
    this.draw();
  }

  /** Findings and notes may push the graph's lower part, where its hot end would be, out of a small window. */
  allowForOverhang() {
    const { bottom, height } = this.scroller.getBoundingClientRect();
    this.overhang = Math.max(0, Math.min(bottom - innerHeight, height - MIN_ROWS_IN_SIGHT * ROW));
    this.setHeight();
  }

  heightInSight() {
    return this.scroller.clientHeight - (this.scroller.scrollHeight > this.scroller.clientHeight ? this.overhang : 0);
  }

  setHeight() {
    const height = this.rows.length * ROW;
    const scrolls = height > Number.parseFloat(getComputedStyle(this.scroller).maxHeight);
    this.sheet.style.height = `${height + (scrolls ? this.overhang : 0)}px`;
  }

  /** @param {boolean} hasChanged */
  layOut(hasChanged = false) {
    const width = this.sheet.clientWidth;
    if (!this.shown) return;
    if (!hasChanged && width === this.rows[0][0].width) return this.draw();
    this.rows = lineage(this.shown.zoom).map((call, row) => [{ call, row, x: 0, width, lastRow: Infinity }]);
    for (let above = this.rows[this.rows.length - 1]; above.length; ) {
      const scale = width / this.shown.zoom.width;
      above = above.flatMap((box) => boxesUnder(box, scale));
      if (above.length) this.rows.push(above);
    }
    for (const { above, lastRow } of this.rows.flat().reverse()) {
      if (above) above.lastRow = Math.max(above.lastRow, lastRow);
    }
    this.setHeight();
    this.point(undefined);
    this.draw();
  }

  /** Draws at most once for each of the screen's frames, however often it is called. */
  draw() {
    cancelAnimationFrame(this.request);
    this.request = requestAnimationFrame(() => this.paint());
  }

  paint() {
    const [context, { clientHeight, scrollTop }] = [this.canvas.getContext("2d"), this.scroller];
    if (!context || !this.shown) return;
    const { tree, zoom, isMatch } = this.shown;
    const [width, height] = [this.sheet.clientWidth, Math.min(clientHeight, this.rows.length * ROW)];
    Object.assign(this.canvas.style, { width: `${width}px`, height: `${height}px` });
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    context.scale(devicePixelRatio, devicePixelRatio);
    const style = getComputedStyle(this.scroller);
    Object.assign(context, { font: `12px ${style.fontFamily}`, textBaseline: "middle", strokeStyle: style.color });
    const [letter, zoomRow] = [context.measureText("m").width, lineage(zoom).length - 1];
    for (const box of this.rows.slice(scrollTop / ROW, (scrollTop + height) / ROW + 1).flat()) {
      const [y, matches] = [box.row * ROW - scrollTop, isMatch?.[box.call.caption]];
      context.globalAlpha = matches === false || box.row < zoomRow ? 0.45 : 1;
      context.fillStyle = colour(this.shown, box.call);
      context.fillRect(box.x, y, box.width - (box.width > 3 ? 1 : 0), ROW - 1);
      context.globalAlpha = Math.max(context.globalAlpha, 0.7);
      context.fillStyle = style.color;
      const label = fitted(tree.captions[box.call.caption].name, Math.floor((box.width - 2 * PADDING) / letter));
      if (label) context.fillText(label, box.x + PADDING, y + ROW / 2);
      if (box === this.cursor) context.strokeRect(box.x + 0.5, y + 0.5, Math.max(box.width - 2, 1), ROW - 2);
    }
    this.signpost(tree, scrollTop / ROW);
  }

  /**
   * Shallow stacks end above the hot end of deep ones. A button stands in the gap that each leaves.
   * @param {Tree} tree
   * @param {number} firstRow
   */
  signpost(tree, firstRow) {
    const isHidden = (/** @type {Box | undefined} */ box) => box !== undefined && box.lastRow + 1 <= firstRow;
    const boxes = this.rows
      .slice(0, firstRow)
      .flatMap((row) => row.filter((box) => box.width >= MIN_SIGNPOST_WIDTH && isHidden(box) && !isHidden(box.above)));
    if (boxes.length === this.signposted.length && boxes.every((box, at) => box === this.signposted[at])) return;
    this.signposted = boxes;
    const buttons = boxes.map((box) => {
      const name = landmark(tree, box.call);
      const onclick = () => {
        this.reveal(box.lastRow);
        this.reveal(box.row);
        this.scroller.focus({ preventScroll: true });
      };
      const button = el("button", { className: "code", title: `Scroll up to ${name}`, onclick }, `↑ ${name}`);
      Object.assign(button.style, { left: `${box.x}px`, width: `${box.width - 1}px` });
      return button;
    });
    fill(this.signposts, ...buttons);
  }

  /**
   * The widest box that is drawn and has a wanted caption.
   * @param {(caption: number) => boolean} isWanted
   * @returns {Box | undefined}
   */
  widest(isWanted) {
    const boxes = this.rows.flatMap((row) => row.filter((box) => isWanted(box.call.caption)));
    return boxes.reduce((widest, box) => (box.width > widest.width ? box : widest), boxes[0]);
  }

  /** @param {(caption: number) => boolean} isWanted */
  revealWidest(isWanted) {
    const box = this.widest(isWanted);
    if (box) this.reveal(box.row);
  }

  /**
   * @param {MouseEvent} event
   * @returns {Box | undefined}
   */
  boxAt({ offsetX, offsetY }) {
    const row = this.rows[Math.floor((offsetY + this.scroller.scrollTop) / ROW)];
    return row?.find((box) => box.x <= offsetX && offsetX < box.x + box.width);
  }

  /**
   * @param {Box | undefined} box
   * @param {number} [pointerX]
   */
  point(box, pointerX) {
    this.tip.hidden = !box;
    this.canvas.style.cursor = box ? "pointer" : "";
    if (box !== this.cursor) {
      this.cursor = box;
      if (box && this.shown) fill(this.tip, ...describe(this.shown, box.call));
      this.draw();
    }
    if (!box) return;
    const [frame, { offsetWidth, offsetHeight }] = [this.sheet.getBoundingClientRect(), this.tip];
    const [x, below] = [(pointerX ?? frame.left + box.x) + 12, frame.top + (box.row + 1) * ROW + 6];
    this.tip.style.left = `${Math.max(0, Math.min(x, frame.right - offsetWidth))}px`;
    this.tip.style.top = `${below + offsetHeight < innerHeight ? below : below - offsetHeight - ROW - 12}px`;
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    if (!this.shown || event.altKey || event.ctrlKey || event.metaKey) return;
    const { zoom } = this.shown;
    const firstInSight = Math.min(Math.ceil(this.scroller.scrollTop / ROW), this.rows.length - 1);
    const at = this.cursor ?? this.rows[Math.max(firstInSight, lineage(zoom).length - 1)][0];
    const row = this.rows[at.row];
    const moves = new Map([
      ["ArrowLeft", row[row.indexOf(at) - 1]],
      ["ArrowRight", row[row.indexOf(at) + 1]],
      ["ArrowUp", this.rows[at.row - 1]?.find((box) => box.call === at.call.parent)],
      ["ArrowDown", this.rows[at.row + 1]?.find((box) => box.call.parent === at.call)],
    ]);
    const zooms = { Enter: at.call, Backspace: zoom.parent ?? zoom, Escape: lineage(zoom)[0] };
    const target = Object.entries(zooms).find(([key]) => key === event.key)?.[1];
    if (!target && !moves.has(event.key)) return;
    event.preventDefault();
    if (target) this.zoomTo(target);
    const box = target ? this.rows[lineage(target).length - 1][0] : (this.cursor && moves.get(event.key)) || at;
    this.reveal(box.row);
    this.point(box);
  }

  /** @param {number} row */
  reveal(row) {
    const least = (row + 4) * ROW - this.heightInSight();
    this.scroller.scrollTop = Math.min(Math.max(this.scroller.scrollTop, least), (row - 1) * ROW);
    this.draw();
  }
}

/**
 * @param {Box} above
 * @param {number} scale
 * @returns {Box[]}
 */
function boxesUnder(above, scale) {
  const [boxes, row] = [/** @type {Box[]} */ ([]), above.row + 1];
  let { x } = above;
  for (const child of above.call.children()) {
    const width = child.width * scale;
    if (!(width >= MIN_WIDTH)) break;
    boxes.push({ call: child, row, x, width, above, lastRow: row });
    x += width;
  }
  return boxes;
}

/**
 * Names a call by the last of the app's own functions that has most of it, since its own name is often a framework's.
 * @param {Tree} tree
 * @param {Call} call
 * @returns {string}
 */
function landmark(tree, call) {
  let named = call;
  for (let step = call.children()[0]; step?.width > call.width / 2; step = step.children()[0]) {
    if (tree.isOwn(step.caption)) named = step;
  }
  return tree.captions[named.caption].name;
}

/**
 * The end of a name says most, so that is what stays.
 * @param {string} name
 * @param {number} letters
 * @returns {string}
 */
function fitted(name, letters) {
  if (name.length <= letters) return name;
  const end = name.slice(1 - letters);
  return letters < 5 ? "" : `…${end.replace(/^\w*(?=[:#./ ].{3})/, "")}`;
}
