// Asks the node for a summary once a second, and holds the token.

import { showChart } from "./chart.js";
import { showHealth, showPanels } from "./panels.js";
import { byId, clock, fill } from "./text.js";

const interval = 1000;
const timeoutMs = 15000;
const windows = [...document.querySelectorAll("[data-seconds]")];

let seconds = 300;
let paused = false;
let shown; // the summary on the page, its window, and when it came
let round = 0; // an answer to an earlier round is dropped
let timer;

async function ask() {
  const token = sessionStorage.getItem("token");
  try {
    const response = await fetch(`api/summary?window=${seconds}s`, {
      headers: token ? { Authorization: `Bearer ${token}` } : {},
      signal: AbortSignal.timeout(timeoutMs),
    });
    if (response.ok) return { summary: await response.json() };
    return { refused: response.status === 401 || response.status === 403, problem: await response.text() };
  } catch {
    return { problem: "This node does not answer. Every other node serves the same page." };
  }
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  const { summary, refused, problem } = await ask();
  if (mine !== round) return;
  if (refused) return askForToken(sessionStorage.getItem("token") ? problem : "");
  timer = setTimeout(tick, interval);
  byId("login").hidden = true;
  byId("cluster").classList.toggle("stale", !summary);
  if (!summary) return showHealth("trouble", shown ? `as of ${clock(shown.at)}` : "no data", [problem]);
  shown = { summary, seconds, at: Date.now() };
  byId("cluster").hidden = byId("controls").hidden = false;
  byId("forget").hidden = !sessionStorage.getItem("token");
  showPanels(summary);
  showChart(summary, seconds);
}

function tick() {
  if (paused) showHealth("", `paused at ${clock(shown.at)}`, []);
  if (paused || document.hidden) {
    timer = setTimeout(tick, interval);
  } else {
    refresh();
  }
}

function askForToken(refusal) {
  sessionStorage.removeItem("token");
  shown = undefined;
  setPaused(false);
  byId("cluster").hidden = byId("controls").hidden = true;
  byId("login").hidden = false;
  byId("refusal").textContent = refusal;
  fill("totals");
  showHealth("", "locked", []);
  byId("token").focus();
}

function setPaused(value) {
  paused = value;
  byId("pause").ariaPressed = paused;
}

function setWindow(value) {
  seconds = value;
  for (const button of windows) button.ariaPressed = Number(button.dataset.seconds) === seconds;
  refresh();
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  const token = byId("token").value.trim();
  byId("token").value = "";
  if (!/^[!-~]+$/.test(token)) return askForToken("That is not a token: a token is one word of plain ASCII.");
  sessionStorage.setItem("token", token);
  refresh();
});
byId("forget").addEventListener("click", () => {
  sessionStorage.removeItem("token");
  location.reload();
});
byId("pause").addEventListener("click", () => setPaused(!paused));
for (const button of windows) button.addEventListener("click", () => setWindow(Number(button.dataset.seconds)));
byId("everything").addEventListener("change", () => showPanels(shown.summary));
addEventListener("resize", () => shown && showChart(shown.summary, shown.seconds));

setWindow(seconds);
