// The heat map and, on the same axis of time, each node's load.

import { heatColour, nodeColour, theme } from "./colours.js";
import { fit } from "./names.js";
import { byId, clock, compact, dayAndClock } from "./text.js";
import { showTip } from "./tip.js";

const flagHeight = 18;
const flagLines = 2;
const labelHeight = 14;
const loadHeight = 76;
const axisHeight = 18;
const gap = 14;
const shortestSpan = 60000;
const fewestColumns = 30; // a wider column would make a brief load look lasting

const canvas = byId("map");
const pen = canvas.getContext("2d");
let chart; // what was last drawn

export function showChart(summary, seconds) {
  chart = layOut(summary, seconds);
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";
  drawCells();
  drawGaps();
  drawRowLabels();
  drawLoad();
  drawTimes();
  drawMarks();
  drawLegend();
  showTip(chart);
}

function layOut(summary, seconds) {
  const { map } = summary;
  const step = 1000 * (map.step_s || 1);
  const start = map.columns > 0 ? Date.parse(map.start) : Date.now();
  const end = start + map.columns * step;
  const begins = map.begins ? Date.parse(map.begins) : end;
  const span = Math.min(1000 * seconds, Math.max(end - begins, end - start, shortestSpan, fewestColumns * step)); // a short history fills the width
  const left = Math.round(Math.min(240, 0.3 * canvas.clientWidth));
  const width = canvas.clientWidth - left - 1;
  const top = flagLines * flagHeight + 4;
  const loadTop = canvas.clientHeight - axisHeight - loadHeight;
  const height = loadTop - gap - top;
  const x = (time) => Math.round(left + width * (1 - (end - time) / span));
  return {
    summary, map, start, step, end, begins, span, left, width, top, height, loadTop, x,
    loadBottom: loadTop + loadHeight,
    timeAt: (at) => end - span * (1 - (at - left) / width),
    columnX: (column) => Math.max(left, x(start + column * step)),
    columnAt: (time) => Math.min(Math.floor((time - start) / step), map.columns - 1),
    hasData: (column) => column >= 0 && column < map.columns && !map.gaps.some((hole) => column >= hole.first && column < hole.end),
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

// On a narrow screen several columns share a pixel. The hottest is drawn last, so no burst is lost.
function drawCells() {
  const { map, left, top, width, height, columnX, rowY } = chart;
  box(left, top, width, height, heatColour(0));
  map.rows.forEach((row, r) => {
    for (const c of [...row.heat.keys()].filter((column) => row.heat[column] > 0).sort((a, b) => row.heat[a] - row.heat[b])) {
      box(columnX(c), rowY(r), Math.max(1, columnX(c + 1) - columnX(c)), rowY(r + 1) - rowY(r), heatColour(row.heat[c] / map.peak));
    }
    if (r > 0 && row.tenant !== map.rows[r - 1].tenant) box(left, rowY(r), width, 1, "#ffffff20");
  });
}

// A time of which nothing is known is hatched, so that it is not taken for a quiet one.
function drawGaps() {
  const { map, left, top, width, height, loadBottom, columnX } = chart;
  const holes = [[left, columnX(0)], ...map.gaps.map(({ first, end }) => [columnX(first), Math.max(columnX(first) + 1, columnX(end))])];
  pen.save();
  pen.beginPath();
  for (const [from, to] of holes) pen.rect(from, top, to - from, loadBottom - top);
  pen.clip();
  box(left, top, width, loadBottom - top, theme("panel"));
  pen.beginPath();
  for (let x = left - loadBottom; x < left + width; x += 8) {
    pen.moveTo(x, loadBottom);
    pen.lineTo(x + loadBottom, 0);
  }
  Object.assign(pen, { strokeStyle: theme("hatch"), lineWidth: 1 });
  pen.stroke();
  pen.restore();
  for (const [from, to] of holes) {
    if (to - from > 60) write("No data", (from + to) / 2, top + height / 2, theme("text"), "center");
  }
  if (map.rows.length === 0 && map.columns > 0) write("No load", (columnX(map.gaps.at(-1)?.end ?? 0) + left + width) / 2, top + height / 2, theme("dim"), "center");
}

// There is no room to name every row. Hot keys come first, then where tenants begin.
function drawRowLabels() {
  const { map, left, rowY } = chart;
  const rank = (r) => (map.rows[r].hot_key ? 0 : map.rows[r].tenant !== map.rows[r - 1]?.tenant ? 1 : 2);
  const font = `11px ${theme("mono")}`;
  const taken = [];
  for (const r of [...map.rows.keys()].sort((a, b) => rank(a) - rank(b))) {
    const y = (rowY(r) + rowY(r + 1)) / 2;
    if (taken.some((other) => Math.abs(other - y) < (rank(r) < 2 ? labelHeight - 2 : 1.5 * labelHeight))) continue;
    taken.push(y);
    write(fit(map.rows[r].first, left - 8, font), 0, y, theme(["heat", "text", "dim"][rank(r)]), "left", font);
    box(left - 4, Math.floor(y), 4, 1, theme(rank(r) === 0 ? "heat" : "line"));
  }
}

function drawLoad() {
  const { summary, left, width, loadTop, columnX, hasData } = chart;
  const most = summary.nodes.reduce((sofar, node) => Math.max(sofar, ...node.history), 1);
  box(left, loadTop, width, 1, theme("line"));
  box(left, loadTop + loadHeight, width, 1, theme("line"));
  write("Load per node", 0, loadTop + loadHeight / 2, theme("text"), "left", `bold 13px ${theme("sans")}`);
  write(`${compact(most)}/s`, left - 6, loadTop + 2, theme("dim"), "right");
  write("0", left - 6, loadTop + loadHeight - 2, theme("dim"), "right");
  for (const node of summary.nodes) {
    pen.beginPath();
    node.history.forEach((ops, c) => {
      if (!hasData(c)) return;
      const y = loadTop + loadHeight * (1 - ops / most);
      if (!hasData(c - 1)) pen.moveTo(columnX(c), y);
      pen.lineTo((columnX(c) + columnX(c + 1)) / 2, y);
      if (!hasData(c + 1)) pen.lineTo(columnX(c + 1), y);
    });
    Object.assign(pen, { strokeStyle: nodeColour(node.id), lineWidth: 1.5, lineJoin: "round" });
    pen.stroke();
  }
}

function drawTimes() {
  const { end, span, left, width, loadTop, x } = chart;
  const every = 1000 * ([15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10800, 21600].find((seconds) => (width * 1000 * seconds) / span > 70) ?? 43200);
  const zone = 60000 * new Date(end).getTimezoneOffset(); // ticks fall on round times of the local clock
  for (let time = Math.floor((end - zone) / every) * every + zone; time > end - span; time -= every) {
    box(x(time), loadTop + loadHeight, 1, 4, theme("dim"));
    if (x(time) < left + width - 24) write(clock(time).slice(0, every < 60000 ? 8 : 5), x(time), loadTop + loadHeight + 12, theme("dim"), "center");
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
  pen.arc(x, y, 5.5, 0, 2 * Math.PI);
  Object.assign(pen, { strokeStyle: colour, lineWidth: 2 }); // it is not filled, since a brief burst may lie inside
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
  const caption = captionOf(chart);
  if (byId("caption").textContent !== caption) byId("caption").textContent = caption;
}

function captionOf({ map, begins, end, span, start, step }) {
  if (map.columns === 0) return "There is no data for this time.";
  const hatched = map.gaps.length > 0 || start - step > end - span;
  return [
    map.begins ? `History begins at ${dayAndClock(begins)}.` : "",
    hatched ? "Where the map is hatched, there is no data." : "",
    map.rows.length === 0 ? "There was no load in the time that was measured." : "",
    step > 1000 ? `A column covers ${map.step_s < 120 ? `${map.step_s} seconds` : `${compact(map.step_s / 60)} minutes`}, and shows the busiest second.` : "",
  ].filter(Boolean).join(" ");
}
