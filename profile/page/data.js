// The data that profile/src/formats/html.rs writes into the page.

/** @import { Vitals } from "./vitals.js" */

/**
 * @typedef {object} Side
 * @property {{name: string, unit: string}[]} types
 * @property {[name: string, file: string, line: number, isLibrary: boolean][]} frames
 * @property {number[]} stacks For each: how many stacks back its callers are, and its frame. Stack 0 is empty.
 * @property {[key: string, value: string][][]} labels
 * @property {number[]} samples For each: its stack, its labels, and a value for each type.
 */

/**
 * @typedef {object} Scaling
 * @property {"rate" | "level" | "share"} basis
 * @property {boolean} isRequired The two are in different units, so the base cannot be shown as it is.
 * @property {number | null} factor What the basis multiplies the base by.
 * @property {number} divisor What turns a value into one pod's rate or level.
 * @property {Noise | null} noise How the two were sampled, if that is known.
 */

/**
 * @typedef {object} Noise
 * @property {number} baseWeight What one sample weighs.
 * @property {number} newWeight
 * @property {number} drift The least margin, as a share of the larger value.
 * @property {[base: number, after: number] | null} countedTotals The totals, if the kernel counted them.
 */

/**
 * What a comparison leads with.
 * @typedef {object} Outcome
 * @property {string} headline
 * @property {string} verdict
 * @property {string[]} warnings
 * @property {string} suffix What follows a rate.
 */

/**
 * @typedef {object} Data
 * @property {string} title
 * @property {string[]} findings
 * @property {string[]} notes
 * @property {Vitals[]} vitals
 * @property {Record<string, string>} programs What each process runs, by its pid.
 * @property {string[]} formats
 * @property {Record<string, string>} view What is shown until the URL says otherwise.
 * @property {Outcome | null} outcome
 * @property {Scaling} scaling
 * @property {Side[]} sides The profile, and then the base that it is compared with, if any.
 */

/**
 * @param {Side} side
 * @param {number} column
 * @param {(stack: number, labels: number, value: number) => void} visit
 */
export function eachSample({ samples, types }, column, visit) {
  for (let at = 0; at < samples.length; at += 2 + types.length) {
    visit(samples[at], samples[at + 1], samples[at + 2 + column]);
  }
}

/**
 * Whether it is of walks of the heap, so that its stacks are paths of holders and not of calls.
 * @param {Side} side
 * @returns {boolean}
 */
export function isRetained({ types }) {
  return types.every(({ name }) => ["retained_objects", "retained_space"].includes(name));
}

/**
 * Whether a set of labels has all that are wanted.
 * @param {[key: string, value: string][]} labels
 * @param {[key: string, value: string][]} wanted
 * @returns {boolean}
 */
export function hasAll(labels, wanted) {
  return wanted.every(([key, value]) => labels.some((label) => label[0] === key && label[1] === value));
}

/**
 * The total of each value of each label, and of all samples, among those that have the labels in `only`.
 * @param {Side[]} sides
 * @param {number} column
 * @param {[key: string, value: string][]} only
 * @returns {{keys: Map<string, Map<string, number>>, whole: number}}
 */
export function labelTotals(sides, column, only = []) {
  /** @type {Map<string, Map<string, number>>} */
  const keys = new Map();
  let whole = 0;
  for (const side of sides) {
    const totals = new Float64Array(side.labels.length);
    eachSample(side, column, (_, labels, value) => {
      totals[labels] += Math.abs(value);
    });
    for (const [index, labels] of side.labels.entries()) {
      if (!totals[index] || !hasAll(labels, only)) continue;
      whole += totals[index];
      for (const [key, value] of labels) {
        const values = keys.get(key) ?? new Map();
        keys.set(key, values.set(value, (values.get(value) ?? 0) + totals[index]));
      }
    }
  }
  return { keys, whole };
}
