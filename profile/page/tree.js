// The call tree of the chosen samples. It may have a million nodes, so it is a few flat arrays.

import { eachSample, hasAll, isRetained } from "./data.js";

/** @import { Side } from "./data.js" */

/**
 * @typedef {object} Choice
 * @property {number} column
 * @property {boolean} lines
 * @property {boolean} fold Makes one frame of each run of library frames: the one that was called first.
 * @property {number} scale What the base is multiplied by.
 * @property {[key: string, value: string][]} only
 */

/** @typedef {{name: string, place: string, isLibrary: boolean}} Caption */
/**
 * What one function costs. In a walk of the heap it is what one path holds, and has that path's node.
 * @typedef {{caption: number, node?: number, own: number, total: number, baseOwn: number, baseTotal: number}} Cost
 */

const NO_STACK = 1;
/** The frames of the memory that no counted object explains. */
const UNEXPLAINED = ["[not held by objects]", "[not walked]"];

export class Tree {
  /** @type {Caption[]} */
  captions = ["all", "[no stack]"].map((name) => ({ name, place: "", isLibrary: false }));
  /** A parent comes before its children, and node 0 is the root. */
  count = 1;
  /** Negative values, which have no width. */
  fallen = 0;

  /**
   * @param {Side[]} sides
   * @param {Choice} choice
   */
  constructor(sides, choice) {
    const capacity = sides.reduce((sum, side) => sum + side.stacks.length / 2, 2);
    const [indices, values] = [() => new Int32Array(capacity), () => new Float64Array(capacity)];
    this.isDiff = sides.length > 1;
    this.isRetained = isRetained(sides[0]);
    this.unit = sides[0].types[choice.column].unit;
    this.parent = indices();
    this.caption = indices();
    this.firstChild = indices();
    this.nextSibling = indices();
    this.own = values();
    this.baseOwn = values();
    this.ownWidth = values();
    this.slots = new Int32Array(2 ** Math.ceil(Math.log2(2 * capacity)));

    this.scale = choice.scale;
    const known = new Map();
    this.add(sides[0], choice, known, this.own, 1);
    if (this.isDiff) this.add(sides[1], choice, known, this.baseOwn, this.scale);

    this.total = this.own.slice();
    this.baseTotal = this.baseOwn.slice();
    this.width = this.ownWidth.slice();
    for (let node = this.count - 1; node > 0; node--) {
      const parent = this.parent[node];
      this.total[parent] += this.total[node];
      this.baseTotal[parent] += this.baseTotal[node];
      this.width[parent] += this.width[node];
    }
    const all = this.isRetained ? this.listPaths() : this.sumByFunction();
    /** In a walk of the heap, the memory that has no holder, and so no row. */
    this.unexplained = all.filter(({ node, caption }) => node && UNEXPLAINED.includes(this.captions[caption].name));
    this.costs = all.filter((cost) => !this.unexplained.includes(cost));
    const sizeOf = (/** @type {"own" | "baseOwn"} */ side) => all.reduce((sum, it) => sum + Math.abs(it[side]), 0);
    /** The total that shares are of. In a delta, rises and falls must not cancel out. */
    this.whole = Math.max(sizeOf("own"), sizeOf("baseOwn"));
  }

  /**
   * @private
   * @param {Side} side
   * @param {Choice} choice
   * @param {Map<string, number>} known
   * @param {Float64Array} own
   * @param {number} scale
   */
  add(side, choice, known, own, scale) {
    const { lines, fold } = choice;
    const captionOf = side.frames.map(([name, file, line, isLibrary]) => {
      const place = lines && line ? `${file}:${line}` : file;
      // A Go name holds its package, and its path differs from one build to the next.
      const key = /\.(go|s)$/.test(file) ? `${name}\n${lines && line}` : `${name}\n${place}`;
      const caption = known.get(key) ?? this.captions.push({ name, place, isLibrary }) - 1;
      known.set(key, caption);
      return caption;
    });
    const nodeOf = new Int32Array(1 + side.stacks.length / 2);
    for (let stack = 1; stack < nodeOf.length; stack++) {
      const parent = nodeOf[stack - side.stacks[2 * stack - 2]];
      const caption = captionOf[side.stacks[2 * stack - 1]];
      const isFolded = fold && this.captions[caption].isLibrary && this.captions[this.caption[parent]].isLibrary;
      nodeOf[stack] = isFolded ? parent : this.child(parent, caption);
    }
    nodeOf[0] = this.child(0, NO_STACK);
    eachChosen(side, choice, (stack, value) => {
      own[nodeOf[stack]] += value * scale;
      if (value > 0) this.ownWidth[nodeOf[stack]] += value * scale;
      else this.fallen -= value * scale;
    });
  }

  /**
   * Returns the node for this call, which is added if it is new.
   * @private
   * @param {number} parent
   * @param {number} caption
   * @returns {number}
   */
  child(parent, caption) {
    const mask = this.slots.length - 1;
    const hash = Math.imul(parent + Math.imul(caption, 0x85ebca6b), 0x9e3779b1);
    let slot = (hash ^ (hash >>> 15)) & mask;
    for (; this.slots[slot]; slot = (slot + 1) & mask) {
      const node = this.slots[slot];
      if (this.parent[node] === parent && this.caption[node] === caption) return node;
    }
    const node = this.count++;
    this.slots[slot] = node;
    this.parent[node] = parent;
    this.caption[node] = caption;
    this.nextSibling[node] = this.firstChild[parent];
    this.firstChild[parent] = node;
    return node;
  }

  /**
   * Returns the cost of each function that has any. A recursive one counts once in a stack.
   * @private
   * @returns {Cost[]}
   */
  sumByFunction() {
    const costs = this.captions.map((_, caption) => ({ caption, own: 0, total: 0, baseOwn: 0, baseTotal: 0 }));
    const onPath = new Int32Array(costs.length);
    let node = this.firstChild[0];
    while (node) {
      const cost = costs[this.caption[node]];
      cost.own += this.own[node];
      cost.baseOwn += this.baseOwn[node];
      if (onPath[cost.caption]++ === 0) {
        cost.total += this.total[node];
        cost.baseTotal += this.baseTotal[node];
      }
      let next = this.firstChild[node];
      for (; node && !next; node = this.parent[node]) {
        onPath[this.caption[node]]--;
        next = this.nextSibling[node];
      }
      node = next;
    }
    return costs.filter((cost) => cost.own || cost.total || cost.baseTotal);
  }

  /**
   * Returns what each path holds. Most end in the same few classes, so a caption alone would say nothing.
   * @private
   * @returns {Cost[]}
   */
  listPaths() {
    const costs = Array.from({ length: this.count }, (_, node) => ({
      caption: this.caption[node],
      node,
      own: this.own[node],
      total: this.total[node],
      baseOwn: this.baseOwn[node],
      baseTotal: this.baseTotal[node],
    }));
    return costs.filter((cost) => cost.node && (cost.own || cost.total || cost.baseTotal));
  }

  /**
   * The captions from the outermost down to a node's.
   * @param {number} node
   * @returns {number[]}
   */
  captionsTo(node) {
    const captions = [];
    for (let at = node; at; at = this.parent[at]) captions.push(this.caption[at]);
    return captions.reverse();
  }

  /**
   * A function's name, or a holder's whole path.
   * @param {Cost} cost
   * @returns {string}
   */
  nameOf({ caption, node }) {
    return (node ? this.captionsTo(node) : [caption]).map((it) => this.captions[it].name).join(";");
  }

  /**
   * Whether a caption is the app's own code, and neither a library's nor a marker such as [GC].
   * @param {number} caption
   * @returns {boolean}
   */
  isOwn(caption) {
    const { name, isLibrary } = this.captions[caption];
    return caption > 0 && !isLibrary && !name.startsWith("[");
  }

  /**
   * Which captions hold the text, and the total of the stacks that have one.
   * @param {string} text
   * @returns {{isMatch: boolean[], isWithin: Uint8Array, total: number, baseTotal: number}}
   */
  search(text) {
    const wanted = text.toLowerCase();
    const isMatch = this.captions.map((it, at) => at > 0 && `${it.name} ${it.place}`.toLowerCase().includes(wanted));
    const isWithin = new Uint8Array(this.count);
    let [total, baseTotal] = [0, 0];
    for (let node = 1; node < this.count; node++) {
      isWithin[node] = isWithin[this.parent[node]] || Number(isMatch[this.caption[node]]);
      total += isWithin[node] * this.own[node];
      baseTotal += isWithin[node] * this.baseOwn[node];
    }
    return { isMatch, isWithin, total, baseTotal };
  }
}

/**
 * @param {Side} side
 * @param {Choice} choice
 * @param {(stack: number, value: number) => void} visit
 */
function eachChosen(side, { column, only }, visit) {
  const isChosen = side.labels.map((labels) => hasAll(labels, only));
  eachSample(side, column, (stack, labels, value) => isChosen[labels] && visit(stack, value));
}
