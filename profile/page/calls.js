// The frames of a flame graph, in either direction. Each is made only once it is looked at.

/** @import { Tree } from "./tree.js" */

/**
 * @typedef {object} Call
 * @property {number} caption
 * @property {Call | null} parent
 * @property {number} width
 * @property {number} total
 * @property {number} baseTotal
 * @property {number | null} own Null among callers, where it means nothing.
 * @property {() => Call[]} children The widest first.
 */

/**
 * @param {Tree} tree
 * @param {number} node
 * @param {Call | null} parent
 * @returns {Call}
 */
export function calleesOf(tree, node = 0, parent = null) {
  /** @type {Call} */
  const call = {
    caption: tree.caption[node],
    parent,
    width: tree.width[node],
    total: tree.total[node],
    baseTotal: tree.baseTotal[node],
    own: tree.own[node],
    children: once(() => {
      const children = [];
      for (let child = tree.firstChild[node]; child; child = tree.nextSibling[child]) {
        children.push(calleesOf(tree, child, call));
      }
      return children;
    }),
  };
  return call;
}

/**
 * The functions that were running come first, and under each its callers.
 * @param {Tree} tree
 * @returns {Call}
 */
export function callersOf(tree) {
  const pairs = [];
  for (let node = 1; node < tree.count; node++) {
    if (tree.ownWidth[node] || tree.own[node]) pairs.push(node, node);
  }
  return caller(tree, 0, null, pairs);
}

/**
 * @param {Tree} tree
 * @param {number} caption
 * @param {Call | null} parent
 * @param {number[]} pairs For each stack: its innermost node, and the node that comes next on the way out.
 * @returns {Call}
 */
function caller(tree, caption, parent, pairs) {
  const children = once(() => {
    /** @type {Map<number, number[]>} */
    const groups = new Map();
    for (let at = 0; at < pairs.length; at += 2) {
      const next = pairs[at + 1];
      const group = next ? groups.get(tree.caption[next]) : [];
      if (group) group.push(pairs[at], tree.parent[next]);
      else groups.set(tree.caption[next], [pairs[at], tree.parent[next]]);
    }
    pairs.length = 0;
    return Array.from(groups, ([caption, group]) => caller(tree, caption, call, group));
  });
  /** @type {Call} */
  const call = { caption, parent, width: 0, total: 0, baseTotal: 0, own: null, children };
  for (let at = 0; at < pairs.length; at += 2) {
    call.width += tree.ownWidth[pairs[at]];
    call.total += tree.own[pairs[at]];
    call.baseTotal += tree.baseOwn[pairs[at]];
  }
  return call;
}

/**
 * @param {() => Call[]} make
 * @returns {() => Call[]}
 */
function once(make) {
  /** @type {Call[] | undefined} */
  let made;
  return () => {
    made ??= make()
      .filter((call) => call.width > 0)
      .sort((a, b) => b.width - a.width || a.caption - b.caption);
    return made;
  };
}

/**
 * The calls from the root down to this one.
 * @param {Call} call
 * @returns {Call[]}
 */
export function lineage(call) {
  const calls = [call];
  for (let above = call.parent; above; above = above.parent) calls.push(above);
  return calls.reverse();
}

/**
 * Names a call for the URL.
 * @param {Call} call
 * @returns {string}
 */
export function pathOf(call) {
  return lineage(call)
    .slice(1)
    .map((step) => step.caption.toString(36))
    .join(".");
}

/**
 * Follows the path as far as it exists.
 * @param {Call} root
 * @param {string} path
 * @returns {Call}
 */
export function follow(root, path) {
  let call = root;
  for (const step of path.split(".")) {
    const child = call.children().find(({ caption }) => caption.toString(36) === step);
    if (!child) break;
    call = child;
  }
  return call;
}

/**
 * The path of the widest call whose caption is wanted, without making the calls around it.
 * @param {Tree} tree
 * @param {(caption: number) => boolean} isWanted
 * @param {boolean} isFlipped Whether the path is for the graph of callers.
 * @returns {string}
 */
export function pathToWidest(tree, isWanted, isFlipped) {
  let widest = 0;
  for (let node = 1; node < tree.count; node++) {
    if (isWanted(tree.caption[node]) && tree.width[node] > (widest ? tree.width[widest] : 0)) widest = node;
  }
  const nodes = [];
  if (!isFlipped) {
    for (let node = widest; node; node = tree.parent[node]) nodes.push(node);
  } else {
    // Among callers, a path begins at a function that was running.
    for (let node = widest; node; node = tree.ownWidth[node] ? 0 : widestChild(tree, node)) nodes.push(node);
  }
  return nodes
    .reverse()
    .map((node) => tree.caption[node].toString(36))
    .join(".");
}

/**
 * @param {Tree} tree
 * @param {number} node
 * @returns {number}
 */
function widestChild(tree, node) {
  let widest = tree.firstChild[node];
  for (let child = widest; child; child = tree.nextSibling[child]) {
    if (tree.width[child] > tree.width[widest]) widest = child;
  }
  return widest;
}
