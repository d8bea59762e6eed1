// The sidecar's first page.

import { el, fill, pageData } from "../../profile/page/dom.js";
import { ask, linkTo, Outage } from "./api.js";
import { Captures } from "./captures.js";
import { Form } from "./form.js";
import { Health } from "./health.js";
import { Processes, ruleSection } from "./pod.js";

/** @import { Capture, Kind, Past, Process, Rule } from "./api.js" */

const POLL_MILLISECONDS = 1000;
/** The processes and the vitals cost the pod more than the list of captures does. */
const POD_POLL_MILLISECONDS = 4000;

const { pod, kinds } = /** @type {{pod: string, kinds: Kind[]}} */ (pageData());
const refusal = el("p", { id: "refusal", className: "failure", role: "alert" });
const outage = el("p", { id: "outage", role: "alert" });
const rules = el("section", { id: "rules" });
const processes = new Processes();
const captures = new Captures(kinds, (path, method) => act(() => ask(path, method).then(refreshCaptures)));
const form = new Form(kinds, start);
const health = new Health((kind) => form.offers(kind), start);
/** It is shown once its parts have their sizes, so that nothing moves under the pointer. */
const main = el(
  "main",
  { hidden: true },
  health.element,
  el("section", { ariaLabel: "New capture" }, form.element, refusal),
  captures.element,
  processes.element,
  rules,
);
/** The capture that was started here. It is opened once it is done. */
let awaited = "";
let isStarting = false;
/** @type {Map<() => Promise<void>, string>} Why each poll that last failed did so. */
const failures = new Map();

/** @param {URLSearchParams} settings */
async function start(settings) {
  if (isStarting) return;
  isStarting = true;
  await act(async () => {
    const { id } = /** @type {Capture} */ (await ask(`/v1/captures?${settings}`, "POST"));
    awaited = id;
    await refreshCaptures();
    captures.reveal(id);
  });
  isStarting = false;
}

/** @param {() => Promise<unknown>} request */
async function act(request) {
  fill(refusal);
  await request().catch((error) => {
    // The next poll that is answered takes an outage's message away.
    if (error instanceof Outage) return report(refreshCaptures, error.message);
    fill(refusal, error.message).scrollIntoView({ block: "nearest" });
  });
}

async function refreshCaptures() {
  /** @type {Capture[]} */
  const listed = await ask("/v1/captures");
  captures.show(listed);
  const ended = listed.find(({ id, state }) => id === awaited && state !== "running");
  if (!ended) return;
  awaited = "";
  if (ended.state === "done") location.assign(linkTo(ended));
  else captures.reveal(ended.id);
}

async function refreshPod() {
  try {
    /** @type {[Process[], Past, Rule[]]} */
    const [running, past, states] = [await ask("/v1/targets"), await ask("/v1/history"), await ask("/v1/rules")];
    form.offer(running, past);
    // Someone is copying a command or a remedy.
    if (getSelection()?.type === "Range" && document.activeElement !== form.duration) return;
    health.prepare(running, past);
    processes.show(running);
    fill(rules, ...ruleSection(states));
  } finally {
    main.hidden = false;
  }
}

async function refreshVitals() {
  health.show(await ask("/v1/vitals"));
}

/**
 * @param {() => Promise<void>} refresh
 * @param {string} failure Empty if it has succeeded.
 */
function report(refresh, failure) {
  failures.set(refresh, failure);
  const message = [...failures.values()].find(Boolean) ?? "";
  if (outage.textContent !== message) fill(outage, message);
}

/**
 * Each round costs the pod a little, so a page that is out of sight asks nothing.
 * @param {() => Promise<void>} refresh
 * @param {number} pause In milliseconds.
 */
async function poll(refresh, pause) {
  for (let round = 0; ; round++) {
    while (document.hidden) await new Promise((wake) => addEventListener("visibilitychange", wake, { once: true }));
    /** @type {Error | undefined} */
    const failure = await refresh().catch((error) => error);
    report(refresh, failure?.message ?? "");
    // A process's CPU takes two readings, so the second comes soon.
    const isUrgent = round === 0 || failure instanceof Outage;
    await new Promise((wake) => setTimeout(wake, isUrgent ? POLL_MILLISECONDS : pause));
  }
}

const links = el("nav", {}, el("a", { href: "/openapi.json" }, "API"), el("a", { href: "/metrics" }, "Metrics"));
document.body.append(el("header", {}, el("span", { className: "brand" }, "podspy"), el("h1", {}, pod), links));
document.body.append(outage, main);
poll(refreshCaptures, POLL_MILLISECONDS);
poll(refreshPod, POD_POLL_MILLISECONDS);
poll(refreshVitals, POD_POLL_MILLISECONDS);
