// What a browser is shown in place of a problem's JSON.

import { el, pageData } from "../../profile/page/dom.js";
import { sentence } from "./api.js";

const failure = /** @type {{title: string, detail: string, code: string}} */ (pageData());
document.body.append(
  el("header", {}, el("a", { className: "brand", href: "/" }, "podspy"), el("h1", {}, failure.title)),
  el(
    "main",
    {},
    el("p", { id: "failure", className: "finding" }, sentence(failure.detail)),
    el("p", { className: "muted code" }, failure.code),
    el("p", {}, el("a", { id: "home", href: "/" }, "Go to this pod's captures")),
  ),
);
