// Users' names, which may be thousands of characters long. They are shortened in the
// middle, since keys tend to differ at their ends, and a click or Enter shows one whole.

import { byId, element } from "./text.js";

// These count characters.
const longestName = 240;
const longestWord = 56;
const longestProse = 800;

const ruler = document.createElement("canvas").getContext("2d");

function shorten(text, room) {
  const letters = [...text];
  if (letters.length <= room) return text;
  const head = Math.floor(0.4 * room);
  return `${letters.slice(0, head).join("")}…${letters.slice(letters.length - (room - head - 1)).join("")}`;
}

// fit returns as much of a text as has room in some pixels. It measures, since even a
// monospaced font has wide characters.
export function fit(text, width, font) {
  ruler.font = font;
  let [least, most] = [1, Math.min(text.length, longestName)];
  while (least < most) {
    const room = Math.ceil((least + most) / 2);
    if (ruler.measureText(shorten(text, room)).width <= width) least = room;
    else most = room - 1;
  }
  return shorten(text, least);
}

function shortened(className, text, room) {
  const made = element("span", className, shorten(text, room));
  made.dataset.whole = text;
  return made;
}

// name is a name on one line, which fitNames shortens further if that line is too narrow.
export const name = (text, className = "") => (text ? shortened(`name ${className}`, text, longestName) : "");

// prose is a sentence with names in it. Those that are quoted may have spaces.
export function prose(text, className = "") {
  const pieces = text.split(/("(?:[^"\\]|\\.)*"|[^\s"]+)/);
  const parts = pieces.map((piece) => (piece.length > longestWord ? shortened("", piece, longestWord) : piece));
  const made = element("span", `prose ${className}`, ...parts);
  made.normalize();
  return made.textContent.length > longestProse ? shortened(`prose ${className}`, text, longestProse) : made;
}

// fitNames finishes the names that were put on the page, once they have their places.
// It takes all measures before it changes anything, so the page is laid out only once.
export function fitNames() {
  const tooWide = [...document.querySelectorAll(".name")].filter((shown) => shown.scrollWidth > shown.clientWidth);
  const fitted = tooWide.map((shown) => {
    const { fontWeight, fontSize, fontFamily } = getComputedStyle(shown);
    return fit(shown.dataset.whole, shown.clientWidth - 1, `${fontWeight} ${fontSize} ${fontFamily}`);
  });
  tooWide.forEach((shown, i) => (shown.textContent = fitted[i]));
  for (const shown of document.querySelectorAll("[data-whole]")) {
    if (shown.textContent !== shown.dataset.whole) {
      Object.assign(shown, { role: "button", tabIndex: 0, title: "Show it whole" });
    } else {
      for (const attribute of ["role", "tabindex", "title"]) shown.removeAttribute(attribute);
    }
  }
}

function showWhole(event) {
  if (!event.target.matches("[data-whole][role]")) return;
  if (event.type === "click" ? !getSelection().isCollapsed : event.key !== "Enter" && event.key !== " ") return;
  event.preventDefault();
  byId("whole-text").textContent = event.target.dataset.whole;
  byId("copy").textContent = "Copy";
  byId("whole").showModal();
}

// A page that came without TLS from another host has no clipboard, so the text is selected instead.
async function copyWhole() {
  try {
    await navigator.clipboard.writeText(byId("whole-text").textContent);
    byId("copy").textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(byId("whole-text"));
    byId("copy").textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
}

document.addEventListener("click", showWhole);
document.addEventListener("keydown", showWhole);
byId("copy").addEventListener("click", copyWhole);
byId("close").addEventListener("click", () => byId("whole").close());
byId("whole").addEventListener("close", () => byId("whole-text").replaceChildren());
