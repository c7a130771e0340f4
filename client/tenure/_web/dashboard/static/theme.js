// Choosing light or dark against the system's choice. A cookie lets the server start a page in it.

const YEAR_S = 365 * 24 * 3600;

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof Element && target.closest("#theme"))) return;
  const chosen = document.documentElement.dataset;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  chosen.theme = (chosen.theme ?? system) === "dark" ? "light" : "dark";
  const lifetimeS = chosen.theme === system ? 0 : YEAR_S;
  // biome-ignore lint/suspicious/noDocumentCookie: the Cookie Store API needs HTTPS.
  document.cookie = `tenure_theme=${chosen.theme}; max-age=${lifetimeS}; path=/; samesite=lax`;
});
