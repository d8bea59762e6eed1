// The captures: a countdown for those that run, and a choice of two to compare.

import { el, fill } from "../../profile/page/dom.js";
import { amount } from "../../profile/page/units.js";
import { isProfile, linkTo, now, sentence, span } from "./api.js";
import { listing } from "./pod.js";

/** @import { Capture, Kind } from "./api.js" */

const HEADINGS = ["", "Started", "Capture", "Asked for by", "Result", ""];
const SOURCES = new Map([
  ["http", "HTTP or this page"],
  ["pprof", "a pprof client"],
  ["annotation", "an annotation"],
]);

export class Captures {
  compare = el("button", { id: "compare" }, "Compare");
  hint = el("span", { className: "muted" });
  list = el("div");
  element = el(
    "section",
    { id: "captures" },
    el("div", { className: "toolbar" }, el("h2", {}, "Captures"), this.hint, this.compare),
    this.list,
  );
  /** @type {Set<string>} */
  ticked = new Set();
  /** @type {Capture[]} */
  captures = [];
  /** @type {(() => void)[]} */
  countdowns = [];
  drawn = "";

  /**
   * @param {Kind[]} kinds
   * @param {(path: string, method: string) => void} act
   */
  constructor(kinds, act) {
    this.act = act;
    this.compare.onclick = () => {
      const [newer, older] = this.chosen();
      // Scaling two heaps to one size would hide a leak.
      const isAbsolute = kinds.some(({ name, isSnapshot }) => name === newer.kind && isSnapshot);
      location.assign(`${linkTo(newer)}&base=${older.id}&absolute=${isAbsolute}`);
    };
    setInterval(() => this.tick(), 200);
  }

  /** @param {Capture[]} captures Newest first. */
  show(captures) {
    this.captures = captures;
    // A running capture's counts change all the time, and a button that is replaced loses its click.
    const key = JSON.stringify(captures.map(({ id, state }) => [id, state]));
    if (key === this.drawn) return;
    this.drawn = key;
    this.countdowns = [];
    const none = "None yet. Take one above, or with kubectl annotate pod NAME podspy/capture=30s.";
    fill(
      this.list,
      listing(
        HEADINGS,
        captures.map((it) => this.row(it)),
        none,
      ),
    );
    this.offerComparison();
    this.tick();
  }

  tick() {
    for (const countdown of this.countdowns) countdown();
  }

  /** @returns {Capture[]} */
  chosen() {
    return this.captures.filter(({ id }) => this.ticked.has(id));
  }

  offerComparison() {
    const chosen = this.chosen();
    this.compare.disabled = chosen.length !== 2 || chosen[0].kind !== chosen[1].kind;
    this.compare.hidden = this.captures.length < 2;
    fill(this.hint, !this.compare.hidden && this.compare.disabled && "Tick two of one kind");
  }

  /**
   * @param {Capture} capture
   * @returns {HTMLElement}
   */
  row(capture) {
    const { id, state, trigger } = capture;
    const [path, started] = [`/v1/captures/${id}`, new Date(capture.started_at)];
    const box = el("input", {
      id: `tick-${id}`,
      type: "checkbox",
      checked: this.ticked.has(id),
      ariaLabel: `Compare ${id}`,
    });
    box.onchange = () => {
      this.ticked[box.checked ? "add" : "delete"](id);
      this.offerComparison();
    };
    const remove = () => confirm(`Delete capture ${id}?`) && this.act(path, "DELETE");
    const button =
      state === "running"
        ? el("button", { id: `end-${id}`, onclick: () => this.act(`${path}/stop`, "POST") }, "Stop")
        : el("button", { id: `end-${id}`, className: "quiet", onclick: remove }, "Delete");
    const name = state === "done" ? el("a", { id: `open-${id}`, href: linkTo(capture) }) : el("span");
    const author =
      trigger.by ?? (trigger.rule ? `the rule ${trigger.rule}` : (SOURCES.get(trigger.type) ?? trigger.type));
    const isToday = started.toDateString() === new Date(now()).toDateString();
    return el(
      "tr",
      {},
      el("td", { className: "tight" }, state === "done" && isProfile(capture) && box),
      el(
        "td",
        { className: "tight", title: capture.started_at },
        isToday ? started.toLocaleTimeString() : started.toLocaleString(),
      ),
      el("td", { className: "tight" }, fill(name, summary(capture)), el("div", { className: "code muted" }, id)),
      el("td", { className: "loose" }, author, trigger.cause && el("div", { className: "muted" }, trigger.cause)),
      el("td", { className: "loose" }, ...(state === "running" ? this.countdown(capture) : outcome(capture))),
      el("td", { className: "number" }, button),
    );
  }

  /**
   * @param {Capture} capture
   * @returns {HTMLElement[]}
   */
  countdown({ started_at, settings: { seconds = 0 } }) {
    const [bar, text] = [el("progress", { max: seconds || 1, ariaLabel: "Progress" }), el("span", { role: "timer" })];
    this.countdowns.push(() => {
      const elapsed = Math.max(0, (now() - Date.parse(started_at)) / 1000);
      bar.value = elapsed;
      text.textContent = elapsed < seconds ? ` ${span(Math.ceil(seconds - elapsed))} left` : " Finishing";
    });
    return [bar, text];
  }
}

/**
 * @param {Capture} capture
 * @returns {string}
 */
function summary({ kind, settings: { seconds, last, container, pid, debug } }) {
  const parts = [
    last && `last ${span(last)}`,
    seconds && span(seconds),
    container,
    pid && `pid ${pid}`,
    debug && "as text",
  ];
  return [kind, ...parts].filter(Boolean).join(" · ");
}

/**
 * @param {Capture} capture
 * @returns {HTMLElement[]}
 */
function outcome(capture) {
  const { error, samples, bytes, stopped_early, notes } = capture;
  if (error) return [el("span", { className: error.code === "idle" ? "caveat" : "failure" }, sentence(error.message))];
  const size = isProfile(capture) ? `${amount(samples, "")} sample${samples === 1 ? "" : "s"}` : amount(bytes, "bytes");
  const caveats = notes.map((note) => el("div", { className: "muted" }, sentence(note.message)));
  return [el("span", {}, size, stopped_early && ", stopped early"), ...caveats];
}
