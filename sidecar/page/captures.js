// The captures: a countdown for those that run, and a choice of two to compare.

import { el, fill } from "../../profile/page/dom.js";
import { amount } from "../../profile/page/units.js";
import { clock, isProfile, linkTo, now, sentence, span, timeShown } from "./api.js";
import { listing } from "./pod.js";

/** @import { Capture, Kind } from "./api.js" */

const HEADINGS = ["", "Time (UTC)", "Capture", "Asked for by", "Result", ""];
const SOURCES = new Map([
  ["http", "HTTP or this page"],
  ["pprof", "a pprof client"],
  ["annotation", "an annotation"],
]);

export class Captures {
  compare = el("button", { id: "compare" }, "Compare");
  hint = el("span", { className: "muted" });
  title = el("h2", { tabIndex: -1 }, "Captures");
  list = el("div", { className: "list" });
  element = el(
    "section",
    { id: "captures" },
    el("div", { className: "toolbar" }, this.title, this.hint, this.compare),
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
    this.isSnapshot = (/** @type {Capture} */ { kind }) => kinds.some((it) => it.name === kind && it.isSnapshot);
    this.compare.onclick = () => {
      const [newer, older] = this.chosen().sort((a, b) => timeShown(b) - timeShown(a));
      location.assign(`${linkTo(newer)}&base=${older.id}`);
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
    const focusedRow = [...this.list.querySelectorAll("tbody tr")].findIndex((row) => row.matches(":focus-within"));
    const none = "None yet. Take one above, or with kubectl annotate pod NAME podspy/capture=30s.";
    fill(
      this.list,
      listing(
        HEADINGS,
        captures.map((it) => this.row(it)),
        none,
      ),
    );
    if (focusedRow >= 0 && !this.list.contains(document.activeElement)) {
      // The row has gone, and Tab should go on from where it was.
      const next = captures[focusedRow] ?? captures.at(-1);
      (document.getElementById(`end-${next?.id}`) ?? this.title).focus({ preventScroll: true });
    }
    this.offerComparison();
    this.tick();
  }

  /** @param {string} id */
  reveal(id) {
    document.getElementById(`row-${id}`)?.scrollIntoView({ block: "nearest" });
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
    const [path, time] = [`/v1/captures/${id}`, timeShown(capture)];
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
    const [day, today] = [time, now()].map((it) => new Date(it).toISOString().slice(0, 10));
    const title = `${new Date(time).toLocaleString()} in your time zone. Asked for at ${clock(Date.parse(capture.started_at))} UTC`;
    return el(
      "tr",
      { id: `row-${id}` },
      el("td", { className: "tight tick" }, state === "done" && isProfile(capture) && box),
      el("td", { className: "tight time", title }, day !== today && `${day} `, clock(time)),
      el(
        "td",
        { className: "tight what" },
        fill(name, summary(capture, this.isSnapshot(capture))),
        el("div", { className: "code muted" }, id),
      ),
      el("td", { className: "author" }, author, trigger.cause && el("div", { className: "muted" }, trigger.cause)),
      el("td", { className: "result" }, ...(state === "running" ? this.countdown(capture) : outcome(capture))),
      el("td", { className: "number action" }, button),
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
 * @param {boolean} isSnapshot
 * @returns {string}
 */
function summary({ kind, settings: { seconds, last, until, container, pid, debug } }, isSnapshot) {
  const past =
    last &&
    (isSnapshot ? "from history" : until ? `${span(Math.ceil(last - until))} of history` : `last ${span(last)}`);
  const parts = [past, seconds && span(seconds), container, pid && `pid ${pid}`, debug && "as text"];
  return [kind, ...parts].filter(Boolean).join(" · ");
}

/**
 * @param {Capture} capture
 * @returns {HTMLElement[]}
 */
function outcome(capture) {
  const { error, samples, bytes, stopped_early, findings, notes } = capture;
  const lead = findings.map((finding) => el("p", { className: "finding" }, finding.message));
  if (error) {
    return [...lead, el("span", { className: error.code === "idle" ? "caveat" : "failure" }, sentence(error.message))];
  }
  const extent = isProfile(capture)
    ? `${amount(samples, "")} ${capture.kind === "retained" ? "path" : "sample"}${samples === 1 ? "" : "s"}`
    : amount(bytes, "bytes");
  const caveats = notes.map((note) => el("div", { className: "muted" }, sentence(note.message)));
  const count = el("summary", {}, `${notes.length} note${notes.length === 1 ? "" : "s"}`);
  const folded = notes.length > 0 ? [el("details", {}, count, ...caveats)] : [];
  const recordings = (capture.recordings ?? []).map(({ pid }) => {
    const href = `/v1/captures/${capture.id}/profile?format=jfr&only=pid=${pid}`;
    return el("div", {}, el("a", { href }, `JFR recording of pid ${pid}`));
  });
  return [...lead, el("span", {}, extent, stopped_early && ", stopped early"), ...recordings, ...folded];
}
