// The sidecar's HTTP API. /openapi.json has every field.

/** @typedef {{code: string, message: string}} Problem */

/**
 * @typedef {object} Process
 * @property {number} pid
 * @property {string | null} container
 * @property {string | null} runtime
 * @property {string | null} version
 * @property {string} command
 * @property {Problem} [problem]
 * @property {boolean} [ignored]
 * @property {number} cpu_seconds
 * @property {number} memory_bytes
 */

/**
 * @typedef {object} Capture
 * @property {string} id
 * @property {"running" | "done" | "failed"} state
 * @property {string} kind
 * @property {{seconds?: number, last?: number, debug?: number, container?: string, pid?: number}} settings
 * @property {{type: string, by?: string, rule?: string, cause?: string}} trigger
 * @property {string} started_at
 * @property {boolean} stopped_early
 * @property {number} samples
 * @property {number} bytes
 * @property {Problem[]} notes
 * @property {Problem | null} error
 */

/** @typedef {{rule: string, state: string, ready_at: string | null, fired_at: string[], problem: Problem | null}} Rule */
/** @typedef {{settings: {seconds: number} | null, seconds: number}} Past */
/** @typedef {{name: string, purpose: string, runtimes: string[], isSnapshot: boolean, isInHistory: boolean}} Kind */

let skew = 0;

/**
 * The pod's time, which this machine's may be far from.
 * @returns {number}
 */
export function now() {
  return Date.now() + skew;
}

/**
 * A failure is an Error whose message has the cause and the remedy.
 * @template Answer
 * @param {string} path
 * @param {string} method
 * @returns {Promise<Answer>}
 */
export async function ask(path, method = "GET") {
  const response = await fetch(path, { method, signal: AbortSignal.timeout(30_000) }).catch(() => {
    throw new Error("The sidecar does not answer. Check that the port-forward and the pod are still running.");
  });
  // The header has whole seconds only.
  const ahead = Date.parse(response.headers.get("date") ?? "") + 500 - Date.now();
  if (!(Math.abs(ahead - skew) < 2000)) skew = ahead || 0;
  const body = response.status === 204 ? null : await response.json();
  if (!response.ok) throw new Error(sentence(body.detail));
  return body;
}

/**
 * @param {string} message
 * @returns {string}
 */
export function sentence(message) {
  return message.replace(
    /^(the|this|there|no|it|a|an|history|container) /,
    (word) => word[0].toUpperCase() + word.slice(1),
  );
}

/**
 * @param {number} seconds
 * @returns {string}
 */
export function span(seconds) {
  if (seconds < 120) return `${Number(seconds.toFixed(1))} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/**
 * @param {Capture} capture
 * @returns {boolean}
 */
export function isProfile({ kind, settings }) {
  return kind !== "trace" && !settings.debug;
}

/**
 * @param {Capture} capture
 * @returns {string}
 */
export function linkTo(capture) {
  return `/v1/captures/${capture.id}/profile${isProfile(capture) ? "?format=html" : ""}`;
}
