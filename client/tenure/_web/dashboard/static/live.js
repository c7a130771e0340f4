// Keeping the page live: fetching it again as often as it asks, while its tab is in view.

import { morph } from "./morph.js";

const TIMEOUT_MS = 8000;
/** For a page that opened without waiting for a slow read. */
const CATCH_UP_MS = 500;

const page = element("page");
const offline = element("offline");
let answeredAt = new Date();
let timer = 0;
/** Counts the requests, so that the answer to an older one is dropped. */
let latest = 0;

/** @param {string} id Of an element that every page has. */
export function element(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Fetch a page. If the token has been revoked, reload instead, which leads to the login.
 * @param {string} url
 * @param {"page" | "refresh"} purpose A refresh may be answered from the gateway's shared reads.
 */
export async function fetchPage(url, purpose) {
  const headers = { "Tenure-Script": purpose };
  const response = await fetch(url, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.status === 401) location.reload();
  const html = new DOMParser().parseFromString(await response.text(), "text/html");
  const content = html.getElementById("page");
  if (!content) throw new Error(`the gateway answered ${response.status}`);
  return { response, html, content };
}

/** @param {"page" | "refresh"} purpose */
export async function refresh(purpose) {
  clearTimeout(timer);
  const request = ++latest;
  const fetched = await fetchPage(location.href, purpose).catch(() => null);
  if (request !== latest) return;
  if (fetched) {
    answeredAt = new Date();
    document.title = fetched.html.title;
    const focused = document.activeElement;
    morph(page, fetched.content);
    // An element loses the focus when its row moves.
    if (focused instanceof HTMLElement && focused !== document.activeElement) {
      focused.focus({ preventScroll: true });
    }
    document.dispatchEvent(new Event("refreshed"));
  }
  showOffline(!fetched);
  refreshLater();
}

export function refreshLater() {
  clearTimeout(timer);
  const periodMs = Number(page.dataset.refreshMs);
  if (periodMs && !document.hidden && !document.body.classList.contains("held")) {
    timer = setTimeout(() => refresh("refresh"), "behind" in page.dataset ? CATCH_UP_MS : periodMs);
  }
}

export function toggleUpdates() {
  latest++;
  if (document.body.classList.toggle("held")) clearTimeout(timer);
  else refresh("page");
}

/** @param {boolean} isOffline */
function showOffline(isOffline) {
  offline.hidden = !isOffline;
  offline.querySelector("time")?.replaceChildren(answeredAt.toLocaleTimeString());
  document.body.classList.toggle("offline", isOffline);
}

document.addEventListener("visibilitychange", () => {
  const isLive = Number(page.dataset.refreshMs) && !document.body.classList.contains("held");
  if (isLive && !document.hidden) refresh("refresh");
});
