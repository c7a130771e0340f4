// Showing a chart's values at the point nearest to the pointer.

/** @typedef {[x: number, unixTime: number, values: string[]]} Readout */

const overlay = Object.assign(document.createElement("div"), { id: "readout", hidden: true });
document.body.append(overlay);

/**
 * @param {string} tag
 * @param {(Node | string)[]} children
 */
function make(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

/** @param {PointerEvent} event */
function show(event) {
  const plot = event.target instanceof Element ? event.target.closest(".plot") : null;
  const chart = plot?.closest("figure");
  /** @type {Readout[]} */
  const readouts = JSON.parse(chart?.dataset.readouts ?? "[]");
  overlay.hidden = readouts.length < 2;
  if (!plot || !chart || overlay.hidden) return;
  const box = plot.getBoundingClientRect();
  const pointer = (event.clientX - box.left) / box.width;
  const [x, unixTime, values] = readouts.reduce((nearest, each) =>
    Math.abs(each[0] - pointer) < Math.abs(nearest[0] - pointer) ? each : nearest,
  );
  const lines = [...chart.querySelectorAll(".legend li")].map((entry, index) => {
    const line = make(
      "p",
      ...entry.cloneNode(true).childNodes,
      make("strong", values[index] ?? ""),
    );
    return Object.assign(line, { className: entry.className });
  });
  const time = make("time", new Date(unixTime * 1000).toLocaleTimeString());
  overlay.replaceChildren(make("div", time, ...lines));
  overlay.classList.toggle("rightwards", x < 0.5);
  const left = box.left + x * box.width;
  Object.assign(overlay.style, {
    left: `${left}px`,
    top: `${box.top}px`,
    height: `${box.height}px`,
  });
}

document.addEventListener("pointermove", show);
document.addEventListener("pointerdown", show);
document.addEventListener("scroll", () => {
  overlay.hidden = true;
});
