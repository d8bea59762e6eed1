// The form that starts a capture. It offers only what this pod can give.

import { el, fill, labelled } from "../../profile/page/dom.js";
import { span } from "./api.js";

/** @import { Kind, Past, Process } from "./api.js" */

export class Form {
  kind = el("select", { id: "kind", onchange: () => this.narrow() });
  when = el("select", { id: "when", onchange: () => this.adapt() });
  duration = el("input", { id: "duration", value: "30s", size: 6, required: true, autocomplete: "off" });
  /** A walk of the heap needs no duration, so it does not share the field that always has one. */
  change = el("input", { id: "change", placeholder: "optional", size: 6, autocomplete: "off" });
  target = el("select", { id: "target", onchange: () => this.narrow() });
  attach = el("input", { id: "attach", type: "checkbox", onchange: () => this.decide() });
  cost = el("span", { id: "cost", className: "muted" });
  /** Whether the box was ticked or cleared by hand. Until then it follows the pod's annotation. */
  isDecided = false;
  labels = [
    labelled("Kind", this.kind),
    labelled("When", this.when),
    labelled("For", this.duration),
    labelled("Of", this.target),
    labelled("Change over", this.change),
    labelled("Attach", this.attach),
  ];
  button = el("button", { id: "capture", className: "primary" }, "Capture");
  element = el("form", { className: "toolbar" }, ...this.labels, this.button, this.cost);
  hasHistory = false;
  /** @type {Process[]} */
  usable = [];

  /**
   * @param {Kind[]} kinds
   * @param {(settings: URLSearchParams) => Promise<void>} start
   */
  constructor(kinds, start) {
    this.kinds = kinds;
    // A double click is one wish.
    this.button.onclick = (event) => event.detail < 2;
    this.element.onsubmit = async (event) => {
      event.preventDefault();
      const [, when, duration, target, change, attach] = this.labels.map((label) => !label.hidden);
      const settings = new URLSearchParams(target ? this.target.value : "");
      settings.set("kind", this.kind.value);
      if (duration) settings.set(when ? this.when.value : "duration", this.duration.value);
      if (change && this.change.value.trim()) settings.set("duration", this.change.value);
      if (attach) settings.set("attach", `${this.attach.checked}`);
      await start(settings);
    };
    this.offer([], { settings: null, seconds: 0 });
  }

  /**
   * @param {Process[]} processes
   * @param {Past} past
   */
  offer(processes, past) {
    this.usable = processes.filter((it) => it.runtime && !it.problem);
    if (!this.isDecided) this.attach.checked = processes.some((it) => it.access.opted_in);
    this.hasHistory = past.settings !== null;
    setOptions(this.when, [
      ["duration", "from now"],
      ["last", `the past (up to ${span(past.settings?.seconds ?? 0)})`],
    ]);
    this.narrow();
  }

  /**
   * Whether a process of the app can give this kind without being attached to.
   * @param {string} name
   */
  offers(name) {
    const kind = this.kinds.find((it) => it.name === name);
    return this.usable.some((it) => kind && !it.ignored && gives(it, kind) && !kind.attachCosts[it.runtime ?? ""]);
  }

  decide() {
    this.isDecided = true;
  }

  /** @returns {Process[]} */
  chosen() {
    return this.usable.filter((it) =>
      this.target.value ? [`container=${it.container}`, `pid=${it.pid}`].includes(this.target.value) : !it.ignored,
    );
  }

  /** Offers the kinds that the chosen target has, and the targets that have the chosen kind. */
  narrow() {
    const chosen = this.chosen();
    const kinds = this.kinds.filter((kind) => kind.name === "cpu" || chosen.some((it) => gives(it, kind)));
    setOptions(
      this.kind,
      kinds.map(({ name, purpose }) => [name, `${name}: ${purpose}`]),
    );
    const kind = this.kinds.find(({ name }) => name === this.kind.value);
    const able = this.usable.filter((it) => kind && gives(it, kind));
    const containers = [...new Set(able.flatMap((it) => it.container ?? []))];
    setOptions(this.target, [
      ["", this.usable.some((it) => it.ignored) ? "the app" : "every process"],
      ...containers.map((name) => [`container=${name}`, `container ${name}`]),
      ...able.map(({ pid, command }) => [
        `pid=${pid}`,
        `pid ${pid}: ${command.replace(/(^| )\/\S*\//g, "$1").slice(0, 40)}`,
      ]),
    ]);
    this.adapt();
  }

  adapt() {
    const kind = this.kinds.find(({ name }) => name === this.kind.value);
    const [, when, duration, target, change, attach] = this.labels;
    change.hidden = kind?.name !== "retained";
    when.hidden = !(this.hasHistory && kind?.isInHistory);
    target.hidden = !when.hidden && this.when.value === "last";
    const costs = new Set(this.chosen().flatMap((it) => kind?.attachCosts[it.runtime ?? ""] ?? []));
    attach.hidden = target.hidden || costs.size === 0;
    this.cost.hidden = attach.hidden;
    this.cost.textContent = `Attaching has a cost: ${[...costs].join(". Also, ")}.`;
    // A runtime that is attached to keeps no totals, so it records every kind but a dump for a time.
    const isRecorded = !attach.hidden && kind?.name !== "threads";
    duration.hidden = !target.hidden && Boolean(kind?.isSnapshot) && !isRecorded;
    this.duration.required = !duration.hidden;
  }
}

/**
 * @param {Process} process
 * @param {Kind} kind
 * @returns {boolean}
 */
function gives({ runtime }, { runtimes }) {
  return runtimes.includes(runtime ?? "");
}

/**
 * Leaves it alone if they are the same, as it may be open. A choice stays on offer, and so is never changed unseen.
 * @param {HTMLSelectElement} select
 * @param {string[][]} options
 */
function setOptions(select, options) {
  const [old, chosen] = [Array.from(select.options, (it) => [it.value, it.text]), select.value];
  options.push(...old.filter(([value]) => value === chosen && !options.some((it) => it[0] === chosen)));
  if (JSON.stringify(old) === JSON.stringify(options)) return;
  fill(select, ...options.map(([value, text]) => el("option", { value, selected: value === chosen }, text)));
}
