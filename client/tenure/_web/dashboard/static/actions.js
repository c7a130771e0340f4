// Asking in a dialog, and sending a form without leaving the page.

import { element, fetchPage, refresh } from "./live.js";

const TOAST_MS = 6000;
const RETRY_MS = 1000;

const dialog = /** @type {HTMLDialogElement} */ (element("dialog"));
const toast = element("toast");
let toastTimer = 0;
let retryTimer = 0;
/** Counts the requests, so that the answer to an older one cannot replace a newer question. */
let latest = 0;

/**
 * Show another page's question in the dialog, and fetch it again while its numbers are pending.
 * @param {string} url
 */
export async function ask(url, isRepeat = false) {
  clearTimeout(retryTimer);
  const request = ++latest;
  const fetched = await fetchPage(url, isRepeat ? "refresh" : "page").catch(() => null);
  if (request !== latest || (isRepeat && !dialog.open)) return;
  const question = fetched?.html.getElementById("question");
  if (fetched?.response.redirected) {
    location.assign(fetched.response.url);
  } else if (question) {
    dialog.replaceChildren(question);
    if (dialog.open) question.querySelector("a")?.focus();
    else dialog.showModal();
    if (question.querySelector("[data-pending]")) {
      retryTimer = setTimeout(() => ask(url, true), RETRY_MS);
    }
  } else {
    dialog.close();
    const detail = fetched?.html.getElementById("problem-detail")?.textContent;
    showToast(detail ?? "The gateway did not answer.", "bad");
  }
}

/** @param {HTMLFormElement} form */
export async function send(form) {
  if (form.ariaBusy || (dialog.contains(form) && !form.querySelector("button"))) return;
  form.ariaBusy = "true";
  const { succeeded, text } = await post(form);
  form.ariaBusy = null;
  const failure = form.querySelector(".failure[role=alert]");
  if (!succeeded && dialog.open && dialog.contains(form) && failure instanceof HTMLElement) {
    failure.textContent = text;
    failure.hidden = false;
    return;
  }
  if (dialog.contains(form)) dialog.close();
  showToast(text, succeeded ? "good" : "bad");
  await refresh("page");
}

/** @param {HTMLFormElement} form */
async function post(form) {
  try {
    const request = { method: "POST", headers: { "Tenure-Script": "page" }, body: fieldsOf(form) };
    const response = await fetch(form.action, request);
    const { message, detail, reason } = await response.json();
    const caveat = reason === "OUTCOME_UNKNOWN" ? "It may have been done" : "Nothing was changed";
    return { succeeded: response.ok, text: response.ok ? message : `${caveat}: ${detail}.` };
  } catch {
    return { succeeded: false, text: "The gateway did not answer, so it may have been done." };
  }
}

/** @param {HTMLFormElement} form */
export function fieldsOf(form) {
  return new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, `${value}`]));
}

export function closeDialog() {
  dialog.close();
}

/**
 * @param {string} text
 * @param {"good" | "bad"} tone
 */
function showToast(text, tone) {
  clearTimeout(toastTimer);
  toast.className = tone;
  toast.textContent = text;
  toastTimer = setTimeout(() => toast.replaceChildren(), tone === "bad" ? 2 * TOAST_MS : TOAST_MS);
}
