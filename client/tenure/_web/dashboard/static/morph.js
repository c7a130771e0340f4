// Changing a part of the page to match a newer copy, touching only what differs. So focus, scroll
// positions, selected text, ticked boxes and half-typed fields all survive a refresh.

/**
 * @param {Node} present
 * @param {Node} wanted A node of the same kind. Its children may be moved out of it.
 */
export function morph(present, wanted) {
  if (present instanceof Element && wanted instanceof Element) {
    copyAttributes(present, wanted);
    morphChildren(present, wanted);
  } else if (present.nodeValue !== wanted.nodeValue) {
    present.nodeValue = wanted.nodeValue;
  }
}

/**
 * @param {Element} present
 * @param {Element} wanted
 */
function copyAttributes(present, wanted) {
  for (const name of present.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (present.getAttribute(name) !== value) present.setAttribute(name, value);
  }
}

/**
 * Children are paired by their ids, and those without one by their order among their own kind.
 * @param {Element} present
 * @param {Element} wanted
 */
function morphChildren(present, wanted) {
  /** @type {Map<string, ChildNode[]>} */
  const unpaired = new Map();
  for (const child of present.childNodes) {
    const kind = kindOf(child);
    if (!unpaired.get(kind)?.push(child)) unpaired.set(kind, [child]);
  }
  const children = [...wanted.childNodes].map((child) => {
    const partner = unpaired.get(kindOf(child))?.shift();
    if (partner) morph(partner, child);
    return partner ?? child;
  });
  // Rows must not change places under a button that somebody is about to press.
  if (present.tagName === "TBODY" && present.querySelector(HELD_ROW)) return;
  for (const child of [...unpaired.values()].flat()) child.remove();
  let next = present.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else present.insertBefore(child, next);
  }
}

const HELD_ROW = "[data-holds-order]:hover, [data-holds-order] :focus-visible";

/** @param {Node} node */
function kindOf(node) {
  return node instanceof Element ? `${node.tagName}#${node.getAttribute("id")}` : node.nodeName;
}
