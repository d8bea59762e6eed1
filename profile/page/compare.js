// How two profiles are compared. The rules are those of src/report/diff.rs and noise.rs, repeated here because the
// page's filters make totals that only it knows.

import { amount, cores, signed } from "./units.js";

/** @import { Data } from "./data.js" */
/** @import { Cost, Tree } from "./tree.js" */
/** @typedef {{total: number, baseTotal: number}} Totals The base's is scaled as it is shown. */

const FALSE_ALARM_CHANCE = 0.025;
const CROWDED_DRIFT = 0.3;

export class Comparison {
  /**
   * @param {Tree} tree
   * @param {Data} data
   * @param {boolean} isAbsolute Whether values are shown as they were captured.
   */
  constructor(tree, { scaling, outcome }, isAbsolute) {
    this.tree = tree;
    this.scaling = scaling;
    this.isRate = !isAbsolute && scaling.basis === "rate";
    this.divisor = isAbsolute ? 1 : scaling.divisor;
    /** What follows a value, such as " cores". */
    this.suffix = (this.isRate && outcome?.suffix) || "";
    this.z = Math.sqrt(2 * Math.log((2 * Math.max(tree.costs.length, 1)) / FALSE_ALARM_CHANCE));
  }

  /**
   * A value for one pod, and for one second if rates are compared.
   * @param {number} value
   * @returns {string}
   */
  text(value) {
    const each = value / this.divisor;
    if (this.isRate && this.tree.unit === "nanoseconds") return cores(each / 1e9);
    const isCount = !["nanoseconds", "bytes"].includes(this.tree.unit);
    return isCount && Math.abs(each) < 1000 ? `${Number(each.toFixed(1))}` : amount(each, this.tree.unit);
  }

  /**
   * @param {Totals} totals
   * @returns {string}
   */
  describe(totals) {
    const values = `${this.text(totals.baseTotal)} → ${this.text(totals.total)}${this.suffix}`;
    return this.isNoise(totals) ? `${values}, within sampling noise` : values;
  }

  /**
   * The largest difference that is put down to chance, or 0 if the samples' weights are not known.
   * @param {Totals} totals
   * @returns {number}
   */
  margin(totals) {
    const { noise, factor } = this.scaling;
    if (!noise || (noise.baseWeight === 0 && noise.newWeight === 0)) return 0;
    const [before, after] = [Math.abs(this.fairBase(totals)), Math.abs(totals.total)];
    const [baseWeight, newWeight] = [noise.baseWeight * (factor ?? 1), noise.newWeight];
    const variance = Math.max(before * baseWeight + after * newWeight, before * newWeight + after * baseWeight);
    const larger = Math.max(before, after);
    const margin = Math.max(this.z * Math.sqrt(variance), noise.drift * larger);
    if (!noise.countedTotals) return margin;
    const [baseTotal, newTotal] = noise.countedTotals;
    const share = Math.min(1, (before + after) / Math.max(1, baseTotal * (factor ?? 1) + newTotal));
    const ofShare = this.z * Math.sqrt(variance * (1 - share));
    return Math.min(margin, ofShare + CROWDED_DRIFT * larger + baseWeight + newWeight);
  }

  /** @param {Totals} totals */
  isNoise(totals) {
    const margin = this.margin(totals);
    return margin > 0 && Math.abs(totals.total - this.fairBase(totals)) <= margin;
  }

  /**
   * Noise is judged on the scale that makes the two comparable, whichever is shown.
   * @param {Totals} totals
   */
  fairBase({ baseTotal }) {
    return (baseTotal / this.tree.scale) * (this.scaling.factor ?? 1);
  }

  /**
   * Orders functions by the change in their totals, with noise last. A caller changes by as much as its callee, so
   * among changes that the samples cannot tell apart, the one that changed most for its size comes first.
   * @param {Cost[]} costs
   * @returns {Cost[]}
   */
  ranked(costs) {
    const rows = costs.map((cost) => {
      const extent = Math.abs(cost.total - cost.baseTotal);
      const percent = Math.round((100 * extent) / Math.max(Math.abs(cost.total), Math.abs(cost.baseTotal), 1));
      const isOwn = Number(this.tree.isOwn(cost.caption));
      const tieBreakers = [percent, isOwn, extent, Math.abs(cost.own - cost.baseOwn)];
      return { cost, extent, isNoise: this.isNoise(cost), tie: Infinity, tieBreakers };
    });
    rows.sort((a, b) => Number(a.isNoise) - Number(b.isNoise) || b.extent - a.extent);
    let [tie, least] = [0, Infinity];
    for (const row of rows.filter(({ isNoise }) => !isNoise)) {
      if (row.extent < least) [tie, least] = [tie + 1, row.extent - this.margin(row.cost) / 2];
      row.tie = tie;
    }
    const changes = rows.filter(({ isNoise }) => !isNoise);
    changes.sort((a, b) => a.tie - b.tie || (b.tieBreakers.map((it, at) => it - a.tieBreakers[at]).find(Boolean) ?? 0));
    return [...changes, ...rows.filter(({ isNoise }) => isNoise)].map(({ cost }) => cost);
  }
}

/**
 * How much a value changed, for its size.
 * @param {number} before
 * @param {number} after
 * @returns {string}
 */
export function relative(before, after) {
  if (before === 0 || after === 0) return before === after ? "" : before === 0 ? "new" : "gone";
  const share = (after - before) / Math.abs(before);
  return signed(`${(100 * share).toFixed(Math.abs(share) < 0.095 ? 1 : 0)}%`);
}
