// The page of a diagnosis. cli/src/commands/diagnose/page.rs writes its data.

import { el, fill, pageData } from "../../profile/page/dom.js";

/** @typedef {{title: string, heading: string[], rows: string[][], notes: string[]}} Listing */
/** @typedef {{name: string, purpose: string, page: string, hasOwnCode: boolean, stacks: string | null}} Graph */
/** @typedef {{code: string, pod: string, message: string}} Found */

/**
 * @typedef {object} PodReport
 * @property {string} name
 * @property {string} namespace
 * @property {string | null} node
 * @property {Listing[]} tables
 * @property {string[]} remarks
 * @property {Graph[]} graphs
 * @property {number} firstGraph
 */

/**
 * @typedef {object} Diagnosis
 * @property {string} title
 * @property {string} at
 * @property {string | null} verdict What is said in place of findings.
 * @property {boolean} isConclusive
 * @property {Found[]} findings
 * @property {PodReport[]} pods
 * @property {string | null} leftOut
 */

/** The columns that hold code. */
const CODE_COLUMNS = ["FUNCTION", "WAIT"];

/**
 * @param {Found} finding
 * @returns {HTMLElement}
 */
function card({ code, pod, message }) {
  const heading = el("h2", {}, code, el("span", { className: "muted" }, ` in pod ${pod}`));
  return el("li", { className: "cause" }, heading, el("p", {}, message));
}

/**
 * @param {Listing} listing
 * @returns {HTMLElement}
 */
function listing({ title, heading, rows, notes }) {
  /** @type {(text: string, column: number) => HTMLElement} */
  const cell = (text, column) => {
    const element = el("td", { className: CODE_COLUMNS.includes(heading[column]) ? "code" : "" }, text);
    if (heading[column] === "SHARE") {
      element.className = "portion";
      element.style.setProperty("--portion", text);
    }
    return element;
  };
  const head = el("thead", {}, el("tr", {}, ...heading.map((name) => el("th", { scope: "col" }, name))));
  const body = el("tbody", {}, ...rows.map((row) => el("tr", {}, ...row.map(cell))));
  const caveats = notes.map((note) => el("p", { className: "caveat" }, note));
  return el("section", { className: "listing" }, el("h3", {}, title), el("table", {}, head, body), ...caveats);
}

/**
 * Shows one graph at a time. A graph's page keeps its view in its address, so it needs one, which a blob gives it.
 * @param {Graph[]} graphs
 * @param {number} first
 * @returns {HTMLElement}
 */
function gallery(graphs, first) {
  const stage = el("div");
  const alone = el("a", { target: "_blank" }, "Open in a new tab");
  const tabs = graphs.map(({ name, purpose, page, hasOwnCode, stacks }) => {
    const address = URL.createObjectURL(new Blob([page], { type: "text/html" })) + (hasOwnCode ? "#fold=1" : "");
    const tab = el("button", { title: purpose }, name);
    tab.onclick = () => {
      for (const other of tabs) other.ariaPressed = String(other === tab);
      const dump = stacks && el("details", {}, el("summary", {}, "The stacks as text"), el("pre", {}, stacks));
      fill(stage, dump, el("iframe", { src: address, title: `Flame graph of ${name}` }));
      alone.href = address;
    };
    return tab;
  });
  tabs[first].click();
  const bar = el("div", { className: "toolbar" }, el("h3", {}, "Flame graphs"), ...tabs, alone);
  return el("section", { className: "gallery" }, bar, stage);
}

/**
 * @param {PodReport} report
 * @returns {HTMLElement}
 */
function podSection({ name, namespace, node, tables, remarks, graphs, firstGraph }) {
  const place = el("span", { className: "muted" }, ` in namespace ${namespace}${node ? `, on node ${node}` : ""}`);
  const lines = remarks.map((text) => el("li", { className: text.startsWith("Checked") ? "muted" : "caveat" }, text));
  return el(
    "article",
    {},
    el("h2", {}, `Pod ${name}`, place),
    ...tables.map(listing),
    el("ul", { className: "remarks" }, ...lines),
    graphs.length > 0 && gallery(graphs, firstGraph),
  );
}

const diagnosis = /** @type {Diagnosis} */ (pageData());
const summary = diagnosis.verdict
  ? el("p", { id: "verdict", className: diagnosis.isConclusive ? "well" : "unsure" }, diagnosis.verdict)
  : el("ol", { id: "causes" }, ...diagnosis.findings.map(card));
const promise = "This file holds no environment values, Secrets, command lines, annotations or logs.";
document.body.append(
  el(
    "header",
    {},
    el("span", { className: "brand" }, "podspy"),
    el("h1", {}, diagnosis.title),
    el("span", { className: "muted" }, diagnosis.at),
  ),
  el(
    "main",
    {},
    summary,
    diagnosis.leftOut && el("p", { className: "caveat" }, diagnosis.leftOut),
    ...diagnosis.pods.map(podSection),
    el("footer", { className: "muted" }, promise),
  ),
);
