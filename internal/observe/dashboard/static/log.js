// The log of events. It shows the latest, which come with each summary, or one older page.

import { ask } from "./api.js";
import { fitNames, prose } from "./names.js";
import { byId, dayAndClock, element, fill, pill } from "./text.js";

const pageSize = 250;

let latest = { events: [], more: false };
let older; // the older page on show, if any
let trail = []; // for each step back, the sequence before which its page begins
let round = 0; // an answer to an earlier round is dropped

export function showLog(summary) {
  latest = { events: summary.events, more: summary.more_events };
  draw();
}

export function forgetLog() {
  [older, trail] = [undefined, []];
  round++;
  byId("turning").textContent = "";
}

function draw() {
  const { events, more } = older ?? latest;
  const rows = events.filter((event) => byId("everything").checked || !event.detail).map(eventRow);
  const none = events.length > 0 ? "This page has only outcomes and routine moves." : "No events to show.";
  fill("events", ...(rows.length > 0 ? rows : [element("p", "dim", none)]));
  const [from, to] = [events.at(-1), events[0]].map((event) => event && dayAndClock(event.time));
  fill("reach", new Text(from ? `${older ? "Older" : "The latest"} events, from ${from} to ${to}` : ""));
  byId("older").disabled = !more;
  byId("newer").disabled = byId("latest").disabled = !older;
}

function eventRow(event) {
  return element("div", "event",
    element("span", "dim", dayAndClock(event.time)),
    element("span", "", pill(event.tone, event.action)),
    element("div", "", prose(event.subject, "subject"), " ", pill("heat", event.diagnosis), " ",
      event.actor && prose(`by ${event.actor}`), " ", prose(event.reason, "dim")));
}

// redraw is for what the user asked for, which a selection must not hold back.
function redraw() {
  getSelection().removeAllRanges();
  draw();
  fitNames();
}

async function turnTo(next) {
  const mine = ++round;
  byId("turning").textContent = "Loading…";
  const { answer, problem } = next.length > 0 ? await ask(`events?before=${next.at(-1)}&limit=${pageSize}`) : {};
  if (mine !== round) return;
  byId("turning").textContent = problem ?? "";
  if (problem) return;
  [older, trail] = [answer, next];
  redraw();
  byId("events").scrollTop = 0;
}

const reasons = new Map(); // the events that findEvent has asked for, by sequence

// findEvent returns an event if it is at hand. If not, it asks the node, and calls back once it is.
export function findEvent(sequence, found) {
  const known = latest.events.find((event) => event.sequence === sequence);
  if (known || reasons.has(sequence)) return known ?? reasons.get(sequence);
  if (reasons.size >= pageSize) reasons.clear();
  reasons.set(sequence, undefined);
  ask(`events?before=${sequence + 1}&limit=1`).then(({ answer }) => {
    if (!answer) return reasons.delete(sequence);
    reasons.set(sequence, answer.events.find((event) => event.sequence === sequence));
    found();
  });
}

byId("older").addEventListener("click", () => turnTo([...trail, (older ?? latest).events.at(-1).sequence]));
byId("newer").addEventListener("click", () => turnTo(trail.slice(0, -1)));
byId("latest").addEventListener("click", () => turnTo([]));
byId("everything").addEventListener("change", redraw);
