// The data that profile/src/formats/html.rs writes into the page.

/**
 * @typedef {object} Side
 * @property {{name: string, unit: string}[]} types
 * @property {[name: string, file: string, line: number, isLibrary: boolean][]} frames
 * @property {number[]} stacks For each: how many stacks back its callers are, and its frame. Stack 0 is empty.
 * @property {[key: string, value: string][][]} labels
 * @property {number[]} samples For each: its stack, its labels, and a value for each type.
 */

/**
 * @typedef {object} Data
 * @property {string} title
 * @property {string[]} notes
 * @property {string[]} formats
 * @property {Record<string, string>} view What is shown until the URL says otherwise.
 * @property {{isRequired: boolean, factor: number | null}} scaling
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
 * The total of each value of each label, and of all samples.
 * @param {Side[]} sides
 * @param {number} column
 * @returns {{keys: Map<string, Map<string, number>>, whole: number}}
 */
export function labelTotals(sides, column) {
  /** @type {Map<string, Map<string, number>>} */
  const keys = new Map();
  let whole = 0;
  for (const side of sides) {
    const totals = new Float64Array(side.labels.length);
    eachSample(side, column, (_, labels, value) => {
      totals[labels] += Math.abs(value);
      whole += Math.abs(value);
    });
    for (const [index, labels] of side.labels.entries()) {
      for (const [key, value] of totals[index] ? labels : []) {
        const values = keys.get(key) ?? new Map();
        keys.set(key, values.set(value, (values.get(value) ?? 0) + totals[index]));
      }
    }
  }
  return { keys, whole };
}
