// What clicks, keys and forms do. The templates choose with these attributes:
//
//   data-ask          a link or a form whose page is a question, shown in a dialog
//   data-stay         a link that only changes this page's filters
//   data-filter       a form that does so while somebody types
//   data-plain        a form that the browser sends by itself
//   data-close        a link that closes the dialog
//   data-choose-all   a box that ticks all the others of its form

import { ask, closeDialog, fieldsOf, send } from "./actions.js";
import { refresh, refreshLater, toggleUpdates } from "./live.js";

const TYPING_PAUSE_MS = 200;
let typingTimer = 0;

/** @param {HTMLFormElement} form */
function applyFilter(form) {
  const query = new URLSearchParams(location.search);
  for (const paging of ["page", "from"]) query.delete(paging);
  for (const [name, value] of fieldsOf(form)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  history.replaceState(null, "", `${location.pathname}${query.size ? "?" : ""}${query}`);
  refresh("refresh");
}

/** Show the page of a new URL, with its filters in their fields, unless somebody types meanwhile. */
async function followUrl() {
  clearTimeout(typingTimer);
  typingTimer = 0;
  await refresh("page");
  for (const form of document.forms) {
    if ("filter" in form.dataset && !typingTimer) form.reset();
  }
}

/** A box that ticks all the others is itself ticked only while they are. */
function matchChooseAll() {
  const all = document.querySelector("[data-choose-all]");
  if (all instanceof HTMLInputElement)
    all.checked = !all.form?.querySelector("td input:not(:checked)");
}

document.addEventListener("click", (event) => {
  if (!(event.target instanceof Element)) return;
  if (event.target.closest("#live")) toggleUpdates();
  // Ignore a double click's second half: by then Pause has become Resume, or a dialog has opened.
  if (event.detail > 1 && event.target.closest("form .button, [data-ask].button")) {
    event.preventDefault();
    return;
  }
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if ("ask" in link.dataset) {
    ask(link.href);
  } else if ("stay" in link.dataset) {
    history.pushState(null, "", link.href);
    followUrl().then(() => document.getElementById(link.hash.slice(1))?.scrollIntoView());
  } else if ("close" in link.dataset && link.closest("dialog")) {
    closeDialog();
  } else {
    return;
  }
  event.preventDefault();
});

document.addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if ("plain" in form.dataset || form.matches("main #question")) return;
  event.preventDefault();
  if ("filter" in form.dataset) applyFilter(form);
  else if (form.method === "post") send(form);
  else ask(`${event.submitter?.getAttribute("formaction") ?? form.action}?${fieldsOf(form)}`);
});

document.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement && target.form)) return;
  const form = target.form;
  if ("chooseAll" in target.dataset) {
    for (const box of form.querySelectorAll("input")) box.checked = target.checked;
  } else if ("filter" in form.dataset) {
    clearTimeout(typingTimer);
    typingTimer = setTimeout(() => applyFilter(form), TYPING_PAUSE_MS);
  }
  matchChooseAll();
});

document.addEventListener("refreshed", matchChooseAll);

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea");
  if (event.key === "/" && !isTyping && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
});

window.addEventListener("popstate", followUrl);

// A browser leaves the token's cookie out when it follows a link from another site, and so lands
// on the login. A request from this page carries the cookie, and if that works, login is skipped.
const nextPage = document.querySelector("[data-next-page]")?.getAttribute("data-next-page");
if (nextPage) {
  fetch(nextPage, { method: "HEAD", headers: { "Tenure-Script": "page" } }).then(({ status }) => {
    if (status !== 401 && status < 500) location.replace(nextPage + location.hash);
  });
}

refreshLater();
