// Asks the node for a summary once a second, decides which one the page shows, and holds the token.

import { ask } from "./api.js";
import { showChart } from "./chart.js";
import { forgetLog, showLog } from "./log.js";
import { fitNames } from "./names.js";
import { showPanels } from "./panels.js";
import { showHealth, showTotals } from "./status.js";
import { byId, dayAndClock, update } from "./text.js";

const intervalMs = 1000;
const leastRestMs = 200;
// A node that hangs fails no request, so staleness goes by the age of the last answer.
const staleMs = 2500;
const checkMs = 100;
const windows = [...document.querySelectorAll("[data-seconds]")];

let chosen = windows.find((button) => button.value === new URLSearchParams(location.search).get("window")) ?? windows[1];
let paused = false;
let locked = false;
let latest; // the last summary, the button of its window, and when it came
let shown; // the one in the panels, which is an earlier one during a pause
let failure; // why the last request failed, if it did
let askedAt; // when the request that is under way began
let round = 0; // an answer to an earlier round is dropped
let timer;

async function refresh() {
  clearTimeout(timer);
  if (document.hidden && latest) return; // it goes on when the tab is seen again
  const mine = ++round;
  const began = (askedAt = Date.now());
  const { answer, refused, problem } = await ask(`summary?window=${chosen.dataset.seconds}s`);
  if (mine !== round) return;
  [askedAt, failure] = [undefined, problem];
  if (refused) return askForToken(sessionStorage.getItem("token") ? problem : "");
  timer = setTimeout(refresh, Math.max(leastRestMs, Math.min(intervalMs, began + intervalMs - Date.now())));
  locked = false;
  byId("login").hidden = true;
  if (answer) accept(answer);
  showState();
}

function accept(summary) {
  latest = { summary, window: chosen, at: Date.now() };
  byId("cluster").hidden = byId("controls").hidden = false;
  byId("forget").hidden = !sessionStorage.getItem("token");
  showTotals(summary);
  if (paused) return;
  shown = latest;
  draw();
}

function draw() {
  if (!shown) return;
  showPanels(shown.summary);
  showLog(shown.summary);
  showChart(shown.summary, Number(shown.window.dataset.seconds));
  fitNames();
}

let stated; // what showState last showed

// showState says how far the page can be believed. It runs on a timer of its own.
function showState() {
  const stale = Boolean(failure) || Date.now() - (latest?.at ?? askedAt) > staleMs;
  const state = JSON.stringify([health(stale), pauseNote()]);
  if (state === stated) return;
  stated = state;
  document.body.classList.toggle("stale", stale);
  showHealth(...health(stale));
  update(byId("paused"), paused ? [new Text(pauseNote())] : []);
  fitNames();
}

function health(stale) {
  if (locked) return ["", "locked", []];
  const problems = latest ? [...latest.summary.problems, ...latest.summary.missing] : [];
  if (stale) {
    const silent = "This node does not answer in time. It may hang, or be waiting for one that does. Every other node serves the same page.";
    const why = failure ?? (Date.now() - askedAt > intervalMs ? silent : ""); // a hidden tab was not asking
    return ["trouble", latest ? `stale: as of ${dayAndClock(latest.at)}` : "no data", why ? [...problems, why] : problems];
  }
  if (!latest) return ["", "connecting", []];
  return latest.summary.healthy ? ["good", "healthy", problems] : ["trouble", "not healthy", problems];
}

function pauseNote() {
  if (!paused) return "";
  const note = `Paused: everything below is as of ${dayAndClock(shown.at)}.`;
  return shown.window === chosen ? note : `${note} The map still shows ${shown.window.textContent}, and changes to ${chosen.textContent} when you resume.`;
}

function askForToken(refusal) {
  sessionStorage.removeItem("token");
  locked = true;
  latest = shown = undefined;
  setPaused(false);
  forgetLog();
  byId("whole").close();
  byId("cluster").hidden = byId("controls").hidden = true;
  byId("login").hidden = false;
  byId("refusal").textContent = refusal;
  for (const id of ["totals", "notices"]) byId(id).replaceChildren();
  byId("token").focus();
}

function setPaused(value) {
  paused = value;
  byId("pause").textContent = paused ? "Resume" : "Pause";
  if (!paused) {
    shown = latest;
    draw();
  }
  showState();
}

function setWindow(button) {
  chosen = button;
  for (const other of windows) other.ariaPressed = other === chosen;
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
for (const button of windows) {
  button.addEventListener("click", () => {
    history.replaceState(null, "", `?window=${button.value}`);
    setWindow(button);
  });
}
addEventListener("resize", draw);
document.addEventListener("selectionchange", () => getSelection().isCollapsed && document.querySelector("[data-frozen]") && draw());
document.addEventListener("visibilitychange", () => !locked && refresh());
setInterval(showState, checkMs);

setWindow(chosen);
