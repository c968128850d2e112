// Elements and figures. Strings only ever become text nodes, never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter((child) => child !== ""));
  return made;
}

export const pill = (kind, text) => (text ? element("span", `pill ${kind}`, text) : "");

// fill leaves an element alone while text in it is selected, so that a key can be copied.
export function fill(id, ...children) {
  const target = byId(id);
  const selection = getSelection();
  if (selection.isCollapsed || !selection.containsNode(target, true)) {
    target.replaceChildren(...children);
  }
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
