// The sidecar's HTTP API. /openapi.json has every field.

/** @import { Vitals } from "../../profile/page/vitals.js" */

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
 * @property {{same_user: boolean, opted_in: boolean}} access
 */

/**
 * @typedef {object} Capture
 * @property {string} id
 * @property {"running" | "done" | "failed"} state
 * @property {string} kind
 * @property {{seconds?: number, last?: number, until?: number, debug?: number, container?: string, pid?: number}} settings
 * @property {{type: string, by?: string, rule?: string, cause?: string}} trigger
 * @property {string} started_at
 * @property {string} [shows_from]
 * @property {boolean} stopped_early
 * @property {number} samples
 * @property {number} bytes
 * @property {{pid: number, bytes: number}[]} [recordings]
 * @property {Problem[]} findings
 * @property {Problem[]} notes
 * @property {Problem | null} error
 */

/** @typedef {{rule: string, state: string, ready_at: string | null, fired_at: string[], problem: Problem | null}} Rule */
/** @typedef {{settings: {seconds: number} | null, seconds: number}} Past */

/**
 * @typedef {object} Kind
 * @property {string} name
 * @property {string} purpose
 * @property {string[]} runtimes
 * @property {Record<string, string>} attachCosts What attaching does to the app, for each runtime that needs it.
 * @property {boolean} isSnapshot
 * @property {boolean} isInHistory
 */

/** @typedef {{at: string, containers: Vitals[]}} Point */
/** @typedef {{now: Point, history: Point[], notes: Problem[]}} Report */

/** The failure of a request that the sidecar did not answer. It says nothing about that request. */
export class Outage extends Error {}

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
  const remedy = "Check that the port-forward and the pod are still running.";
  const response = await fetch(path, { method, signal: AbortSignal.timeout(30_000) }).catch(() => {
    throw new Outage(`The sidecar does not answer. ${remedy}`);
  });
  const body = response.status === 204 ? null : await response.json().catch(() => undefined);
  if (body === undefined || (!response.ok && typeof body?.detail !== "string")) {
    throw new Outage(`The answer was cut short, or is not the sidecar's (HTTP ${response.status}). ${remedy}`);
  }
  // The header has whole seconds only.
  const ahead = Date.parse(response.headers.get("date") ?? "") + 500 - Date.now();
  if (!(Math.abs(ahead - skew) < 2000)) skew = ahead || 0;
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
 * The time of day in UTC, as the captures' titles and the pod's logs have it.
 * @param {number} time
 * @returns {string}
 */
export function clock(time) {
  return new Date(time).toISOString().slice(11, 19);
}

/**
 * The time that a capture shows, which for one from history is before it was asked for.
 * @param {Capture} capture
 * @returns {number}
 */
export function timeShown({ started_at, shows_from }) {
  return Date.parse(shows_from ?? started_at);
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
