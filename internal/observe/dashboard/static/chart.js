// The heat map and, on the same axis of time, each node's load.

import { heatColour, nodeColour, theme } from "./colours.js";
import { byId, clock, compact, count, element, pill } from "./text.js";

const flagHeight = 18;
const flagLines = 2;
const labelHeight = 14;
const loadHeight = 76;
const axisHeight = 18;
const gap = 14;
const shortestSpan = 60000;

const canvas = byId("map");
const pen = canvas.getContext("2d");
let chart; // what was last drawn
let pointer; // where the pointer is, while it is over the canvas

export function showChart(summary, seconds) {
  chart = layOut(summary, seconds);
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";
  drawCells();
  drawRowLabels();
  drawLoad();
  drawTimes();
  drawMarks();
  drawLegend();
  showTip();
}

function layOut(summary, seconds) {
  const { map } = summary;
  const start = Date.parse(map.start);
  const step = 1000 * map.step_s;
  const end = map.columns > 0 ? start + map.columns * step : Date.now();
  const span = Math.min(1000 * seconds, Math.max(map.columns * step, shortestSpan)); // a short history fills the width
  const left = Math.round(Math.min(240, 0.3 * canvas.clientWidth));
  const width = canvas.clientWidth - left - 1;
  const top = flagLines * flagHeight + 4;
  const loadTop = canvas.clientHeight - axisHeight - loadHeight;
  const height = loadTop - gap - top;
  const x = (time) => Math.round(left + width * (1 - (end - time) / span));
  return {
    summary, map, start, step, end, span, left, width, top, height, loadTop, x,
    columnX: (column) => x(start + column * step),
    rowY: (row) => Math.round(top + (height * row) / Math.max(map.rows.length, 1)),
  };
}

function write(text, x, y, colour, align, font = `11px ${theme("sans")}`) {
  Object.assign(pen, { font, fillStyle: colour, textAlign: align });
  pen.fillText(text, x, y);
}

function box(x, y, width, height, colour) {
  pen.fillStyle = colour;
  pen.fillRect(x, y, width, height);
}

function drawCells() {
  const { map, left, top, width, height, columnX, rowY } = chart;
  box(left, top, width, height, heatColour(0));
  map.rows.forEach((row, r) => {
    row.heat.forEach((heat, c) => {
      if (heat > 0) box(columnX(c), rowY(r), columnX(c + 1) - columnX(c), rowY(r + 1) - rowY(r), heatColour(heat / map.peak));
    });
    if (r > 0 && row.tenant !== map.rows[r - 1].tenant) box(left, rowY(r), width, 1, "#ffffff20");
  });
  if (map.rows.length === 0) write(chart.summary.measured ? "No load in this time" : "No history to show", left + width / 2, top + height / 2, theme("dim"), "center");
}

// There is no room to name every row. Hot keys come first, then where tenants begin.
function drawRowLabels() {
  const { map, left, rowY } = chart;
  const rank = (r) => (map.rows[r].hot_key ? 0 : map.rows[r].tenant !== map.rows[r - 1]?.tenant ? 1 : 2);
  const font = `11px ${theme("mono")}`;
  pen.font = font;
  const room = Math.floor((left - 8) / pen.measureText("m").width);
  const taken = [];
  for (const r of [...map.rows.keys()].sort((a, b) => rank(a) - rank(b))) {
    const y = (rowY(r) + rowY(r + 1)) / 2;
    if (taken.some((other) => Math.abs(other - y) < (rank(r) < 2 ? labelHeight - 2 : 1.5 * labelHeight))) continue;
    taken.push(y);
    write(shorten(map.rows[r].first, room), 0, y, theme(["heat", "text", "dim"][rank(r)]), "left", font);
    box(left - 4, Math.floor(y), 4, 1, theme(rank(r) === 0 ? "heat" : "line"));
  }
}

// shorten cuts the middle, since keys tend to differ at their ends.
function shorten(text, room) {
  const letters = [...text];
  if (letters.length <= room) return text;
  const head = Math.ceil(room / 2);
  return `${letters.slice(0, head).join("")}…${letters.slice(letters.length - (room - head - 1)).join("")}`;
}

function drawLoad() {
  const { summary, left, width, loadTop, columnX } = chart;
  const most = summary.nodes.reduce((sofar, node) => Math.max(sofar, ...node.history), 1);
  box(left, loadTop, width, 1, theme("line"));
  box(left, loadTop + loadHeight, width, 1, theme("line"));
  write("Load per node", 0, loadTop + loadHeight / 2, theme("text"), "left", `bold 13px ${theme("sans")}`);
  write(`${compact(most)}/s`, left - 6, loadTop + 2, theme("dim"), "right");
  write("0", left - 6, loadTop + loadHeight - 2, theme("dim"), "right");
  for (const node of summary.nodes) {
    pen.beginPath();
    node.history.forEach((ops, c) => pen.lineTo((columnX(c) + columnX(c + 1)) / 2, loadTop + loadHeight * (1 - ops / most)));
    Object.assign(pen, { strokeStyle: nodeColour(node.id), lineWidth: 1.5, lineJoin: "round" });
    pen.stroke();
  }
}

function drawTimes() {
  const { end, span, left, width, loadTop, x } = chart;
  const every = 1000 * ([15, 30, 60, 120, 300, 600].find((seconds) => (width * 1000 * seconds) / span > 90) ?? 1800);
  for (let time = Math.floor(end / every) * every; time > end - span; time -= every) {
    box(x(time), loadTop + loadHeight, 1, 4, theme("dim"));
    if (x(time) < left + width - 24) write(clock(time), x(time), loadTop + loadHeight + 12, theme("dim"), "center");
  }
}

const markX = (mark) => chart.x(Date.parse(mark.time));

// One incident takes many steps. Each gets a tick, and those that matter most get a flag and
// a line, as far as there is room.
function drawMarks() {
  const { map, left, top, loadTop, rowY } = chart;
  const flags = [];
  for (const mark of map.marks.toSorted((a, b) => b.weight - a.weight)) {
    const x = markX(mark);
    if (x < left) continue;
    const colour = theme(mark.tone);
    box(x, top - 4, 1, 4, colour);
    const flagBottom = mark.weight > 0 ? drawFlag(mark, x, colour, flags) : undefined;
    if (flagBottom === undefined) continue;
    pen.globalAlpha = 0.35;
    box(x, flagBottom, 1, loadTop + loadHeight - flagBottom, colour);
    pen.globalAlpha = 1;
    if (mark.end_row === mark.first_row + 1) {
      drawRing(x + 0.5, (rowY(mark.first_row) + rowY(mark.end_row)) / 2, colour);
    } else {
      box(x, rowY(mark.first_row), 1, rowY(mark.end_row) - rowY(mark.first_row), colour);
    }
  }
}

// drawFlag returns where the flag ends, if it drew one. A run of one action gets a single flag.
function drawFlag(mark, x, colour, flags) {
  pen.font = `11px ${theme("sans")}`;
  const width = pen.measureText(mark.action).width + 10;
  const from = Math.min(x, canvas.clientWidth - width);
  const near = flags.filter((flag) => flag.from < from + width + 2 && from < flag.from + flag.width + 2);
  const line = [...Array(flagLines).keys()].find((free) => !near.some((flag) => flag.line === free));
  if (line === undefined || near.some((flag) => flag.action === mark.action)) return undefined;
  flags.push({ from, width, line, action: mark.action });
  const y = (flagLines - 1 - line) * flagHeight;
  box(from, y, width, flagHeight - 2, colour);
  write(mark.action, from + 5, y + flagHeight / 2 - 1, theme("page"), "left");
  return y + flagHeight - 2;
}

function drawRing(x, y, colour) {
  pen.beginPath();
  pen.arc(x, y, 4.5, 0, 2 * Math.PI);
  Object.assign(pen, { fillStyle: theme("page"), strokeStyle: colour, lineWidth: 2 });
  pen.fill();
  pen.stroke();
}

function drawLegend() {
  const ramp = byId("ramp");
  const rampPen = ramp.getContext("2d");
  for (let x = 0; x < ramp.width; x++) {
    rampPen.fillStyle = heatColour((x / ramp.width) ** 2.5);
    rampPen.fillRect(x, 0, 1, ramp.height);
  }
  byId("peak").textContent = `${compact(chart.map.peak)}/s`;
}

function showTip() {
  const tip = byId("tip");
  const lines = pointer && pointer.x >= chart.left ? [...cellLines(), ...markLines()] : [];
  tip.hidden = lines.length === 0;
  if (tip.hidden) return;
  tip.replaceChildren(...lines);
  const x = canvas.offsetLeft + pointer.x;
  tip.style.left = `${Math.max(0, pointer.x > canvas.clientWidth / 2 ? x - tip.offsetWidth - 14 : x + 14)}px`;
  tip.style.top = `${canvas.offsetTop + pointer.y + 14}px`;
}

function cellLines() {
  const { summary, map, start, step, end, span, left, width, top, height, loadTop } = chart;
  const column = Math.floor((end - span * (1 - (pointer.x - left) / width) - start) / step);
  if (!(column >= 0 && column < map.columns)) return [];
  const time = element("div", "dim", clock(start + column * step));
  if (pointer.y >= loadTop) {
    const load = (node) => node.history[column] ?? 0;
    const busiest = summary.nodes.toSorted((a, b) => load(b) - load(a)).slice(0, 8);
    return [time, ...busiest.map((node) => element("div", "", `Node ${node.id}: `, element("b", "", `${count(load(node))}/s`)))];
  }
  const row = map.rows[Math.floor(((pointer.y - top) / height) * map.rows.length)];
  if (!row) return [];
  const keys = row.first === row.last ? [row.first] : [row.first, `to ${row.last}`];
  return [time, ...keys.map((key) => element("div", "", element("code", "", key))), element("b", "", `${count(row.heat[column])}/s`)];
}

function markLines() {
  const { summary, map } = chart;
  return map.marks.filter((mark) => Math.abs(markX(mark) - pointer.x) <= 5).slice(0, 3).map((mark) => {
    const event = summary.events.find(({ sequence }) => sequence === mark.sequence);
    return element("div", "", pill(mark.tone, mark.action), " ", event ? `${event.subject}: ${event.reason}` : clock(mark.time));
  });
}

canvas.addEventListener("pointermove", (event) => {
  pointer = { x: event.offsetX, y: event.offsetY };
  if (chart) showTip();
});
canvas.addEventListener("pointerleave", () => {
  pointer = undefined;
  byId("tip").hidden = true;
});
