// The sidecar's first page.

import { el, fill, pageData } from "../../profile/page/dom.js";
import { ask, linkTo } from "./api.js";
import { Captures } from "./captures.js";
import { Form } from "./form.js";
import { Processes, ruleSection } from "./pod.js";

/** @import { Capture, Kind, Past, Process, Rule } from "./api.js" */

const { pod, kinds } = /** @type {{pod: string, kinds: Kind[]}} */ (pageData());
const refusal = el("p", { id: "refusal", className: "failure", role: "alert" });
const outage = el("p", { id: "outage", className: "failure", role: "alert" });
const rules = el("section", { id: "rules" });
const processes = new Processes();
const captures = new Captures(kinds, (path, method) => act(() => ask(path, method)));
const form = new Form(kinds, (settings) =>
  act(async () => {
    awaited = /** @type {Capture} */ (await ask(`/v1/captures?${settings}`, "POST")).id;
  }),
);
/** The capture that was started here. It is opened once it is done. */
let awaited = "";

/** @param {() => Promise<unknown>} request */
async function act(request) {
  fill(refusal);
  await request()
    .then(refreshCaptures)
    .catch((error) => fill(refusal, error.message));
}

async function refreshCaptures() {
  /** @type {Capture[]} */
  const listed = await ask("/v1/captures");
  captures.show(listed);
  const ended = listed.find(({ id, state }) => id === awaited && state !== "running");
  if (!ended) return;
  awaited = "";
  if (ended.state === "done") location.assign(linkTo(ended));
}

async function refreshPod() {
  /** @type {[Process[], Past, Rule[]]} */
  const [running, past, states] = [await ask("/v1/targets"), await ask("/v1/history"), await ask("/v1/rules")];
  form.offer(running, past);
  // Someone is copying a command or a remedy.
  if (getSelection()?.type === "Range" && document.activeElement !== form.duration) return;
  processes.show(running);
  fill(rules, ...ruleSection(states));
}

/** Each round costs the pod a little, so a page that is out of sight asks nothing. */
async function poll() {
  for (let round = 0; ; round++) {
    while (document.hidden) await new Promise((wake) => addEventListener("visibilitychange", wake, { once: true }));
    try {
      await refreshCaptures();
      if (round < 2 || round % 4 === 0 || outage.textContent) await refreshPod();
      fill(outage);
    } catch (error) {
      const message = error instanceof Error ? error.message : `${error}`;
      if (outage.textContent !== message) fill(outage, message);
    }
    await new Promise((wake) => setTimeout(wake, 1000));
  }
}

const links = el("nav", {}, el("a", { href: "/openapi.json" }, "API"), el("a", { href: "/metrics" }, "Metrics"));
document.body.append(
  el("header", {}, el("span", { className: "brand" }, "podspy"), el("h1", {}, pod), links),
  el(
    "main",
    {},
    outage,
    processes.element,
    rules,
    el("section", {}, el("h2", {}, "New capture"), form.element, refusal),
    captures.element,
  ),
);
poll();
