// Values as people read them, and as the text formats print them.

/** @type {Record<string, [number, string[]] | undefined>} */
const STEPS = {
  nanoseconds: [1000, ["ns", "µs", "ms", "s"]],
  bytes: [1024, ["B", "KiB", "MiB", "GiB", "TiB"]],
};

/**
 * @param {number} value
 * @param {string} unit
 * @returns {string}
 */
export function amount(value, unit) {
  const steps = Object.hasOwn(STEPS, unit) && STEPS[unit];
  if (!steps) return (Math.round(value) || 0).toLocaleString("en");
  const [step, names] = steps;
  const power = names.findLastIndex((_, power) => Math.abs(value) >= step ** power);
  return power < 0 ? "0" : `${(value / step ** power).toFixed(power ? 2 : 0)} ${names[power]}`;
}

/**
 * @param {number} part
 * @param {number} whole
 * @returns {string}
 */
export function percent(part, whole) {
  return `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;
}

/**
 * @param {string} text
 * @returns {string}
 */
export function signed(text) {
  if (!/[1-9]/.test(text)) return text.replace("-", "");
  return text.startsWith("-") ? text.replace("-", "−") : `+${text}`;
}

/**
 * @param {number} count
 * @returns {string}
 */
export function cores(count) {
  return count.toFixed(count !== 0 && Math.abs(count) < 0.0995 ? 3 : 2);
}
