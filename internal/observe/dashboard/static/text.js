// Elements and figures. Strings only ever become text nodes, never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter((child) => child !== ""));
  return made;
}

export const pill = (kind, text) => (text ? element("span", `pill ${kind}`, text) : "");

// update gives a parent new children, but keeps every node that is as it should be. Those
// keep their focus and selection, and a screen reader does not repeat them.
export function update(parent, children) {
  children.forEach((child, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(child);
    else if (alike(old, child)) update(old, [...child.childNodes]);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

// An old element may have more attributes, which fitNames gave it, but not another's whole text.
const alike = (old, child) => child instanceof Element && old.nodeName === child.nodeName && old.dataset.whole === child.dataset.whole &&
  [...child.attributes].every(({ name, value }) => old.getAttribute(name) === value);

// fill updates a part of a section, unless text in that section is selected, so that a
// key can be copied. The section then says that it stands still.
export function fill(id, ...children) {
  const section = byId(id).closest("section");
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(section, true)) {
    section.dataset.frozen ??= `Frozen at ${clock(Date.now())} by your selection`;
    return;
  }
  delete section.dataset.frozen;
  update(byId(id), children);
}

export const count = (n) => Math.round(n).toLocaleString("en-US");
export const compact = (n) => n.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 2 });
export const percent = (share) => `${(100 * share).toFixed(share < 0.0995 ? 1 : 0)}%`;
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");

export function dayAndClock(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return today ? clock(date) : `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short" })} ${clock(date)}`;
}
