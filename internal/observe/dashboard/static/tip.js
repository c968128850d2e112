// The figures of one place on the chart. A mouse shows them in passing. A click, a tap or
// the keyboard pins them to a time and a row, with which they then move.

import { findEvent } from "./log.js";
import { fitNames, name, prose } from "./names.js";
import { byId, count, dayAndClock, element, pill, update } from "./text.js";

const shownMarks = 3;
const shownNodes = 8;
const markReach = 5; // pixels
const fingerReach = 8;

const canvas = byId("map");
const tip = byId("tip");
let chart; // what was last drawn
let pointer; // where the mouse is, while it is over the canvas
let pinned; // a time, a row, and that row's first key, by which it is found when rows come and go

// A spot is a column and a row. Row -1 is the flags, and the one after the last is the nodes' load.
const clamp = (n, least, most) => Math.max(least, Math.min(n, most));
const heatAt = ({ column, row }) => chart.map.rows[row]?.heat[column] ?? 0;
const hottest = (spots) => spots.reduce((best, spot) => (heatAt(spot) > heatAt(best) ? spot : best));
const cells = () => chart.map.rows.flatMap((row, r) => row.heat.map((_, column) => ({ column, row: r })));

function spotAt({ x, y }) {
  const { map, left, top, height } = chart;
  const row = clamp(Math.floor(((y - top) / height) * map.rows.length), -1, map.rows.length);
  return { column: chart.columnAt(chart.timeAt(Math.max(x, left))), row };
}

function pinnedSpot() {
  const { rows } = chart.map;
  const same = rows.findIndex((row) => row.first === pinned.first);
  return { column: chart.columnAt(pinned.time), row: same >= 0 ? same : Math.min(pinned.row, rows.length) };
}

function boxOf({ column, row }) {
  const { map, top, loadTop, loadBottom, columnX, rowY } = chart;
  const [y, bottom] = row < 0 ? [0, top] : row < map.rows.length ? [rowY(row), rowY(row + 1)] : [loadTop, loadBottom];
  return { x: columnX(column), y, width: Math.max(1, columnX(column + 1) - columnX(column)), height: bottom - y };
}

export function showTip(drawn = chart) {
  chart = drawn;
  if (pinned && pinned.time + chart.step < chart.end - chart.span) pinned = undefined;
  const spot = pinned ? pinnedSpot() : pointer && spotAt(pointer);
  tip.hidden = !spot;
  tip.classList.toggle("pinned", Boolean(pinned));
  byId("cursor").hidden = !pinned;
  if (!spot) return;
  const box = boxOf(spot);
  const at = pinned ? { x: box.x + box.width / 2, y: box.y + box.height } : pointer;
  update(byId("figures"), [...cellLines(spot), ...markLines(spot, at.x)]);
  fitNames();
  const beside = at.x > canvas.clientWidth / 2 ? at.x - tip.offsetWidth - 14 : at.x + 14;
  place(tip, clamp(beside, 0, canvas.clientWidth - tip.offsetWidth), at.y + 14);
  place(byId("cursor"), box.x, box.y);
  Object.assign(byId("cursor").style, { width: `${box.width}px`, height: `${box.height}px` });
}

function place(target, x, y) {
  Object.assign(target.style, { left: `${canvas.offsetLeft + x}px`, top: `${canvas.offsetTop + y}px` });
}

function cellLines({ column, row }) {
  const { summary, map, start, step } = chart;
  const time = element("div", "dim", dayAndClock(start + column * step), step > 1000 ? `, peak in ${count(map.step_s)} s` : "");
  if (!chart.hasData(column)) return [element("div", "dim", dayAndClock(start + column * step)), element("b", "", "No data")];
  if (row < 0) return [time];
  if (row === map.rows.length) {
    const load = (node) => node.history[column] ?? 0;
    const busiest = summary.nodes.toSorted((a, b) => load(b) - load(a)).slice(0, shownNodes);
    return [time, ...busiest.map((node) => element("div", "", `Node ${node.id}: `, element("b", "", `${count(load(node))}/s`)))];
  }
  const { first, last, heat } = map.rows[row];
  const to = first === last ? [] : [element("div", "line", element("span", "dim", "to"), name(last))];
  return [time, element("div", "line", name(first)), ...to, element("b", "", `${count(heat[column])}/s`)];
}

const columnOf = (mark) => chart.columnAt(Date.parse(mark.time));

function markLines({ column }, x) {
  const near = chart.map.marks.filter((mark) => columnOf(mark) === column || Math.abs(chart.x(Date.parse(mark.time)) - x) <= markReach);
  const lines = near.toSorted((a, b) => b.weight - a.weight).slice(0, shownMarks).map((mark) => {
    const event = findEvent(mark.sequence, showTip);
    return element("div", "", pill(mark.tone, mark.action), " ", event ? prose(`${event.subject}: ${event.reason}`) : dayAndClock(mark.time));
  });
  return near.length > shownMarks ? [...lines, element("div", "dim", `${near.length - shownMarks} more in the log`)] : lines;
}

function pin({ column, row }) {
  const { rows } = chart.map;
  const kept = row < rows.length ? row : Infinity; // the nodes' load stays last, however many rows come
  pinned = { time: chart.start + (column + 0.5) * chart.step, row: kept, first: rows[row]?.first };
  showTip();
}

function unpin() {
  pinned = pointer = undefined;
  if (chart) showTip();
}

// A cell may be one pixel wide, so a finger gets a much hotter one that it has only just missed.
function tappedSpot({ x, y }) {
  const under = spotAt({ x, y });
  const [from, to] = [-fingerReach, fingerReach].map((by) => spotAt({ x: x + by, y: y + by }));
  const best = hottest([under, ...cells().filter(({ column, row }) => column >= from.column && column <= to.column && row >= from.row && row <= to.row)]);
  return heatAt(best) > 4 * heatAt(under) ? best : under;
}

function pinHottest() {
  pin(hottest([{ column: chart.map.columns - 1, row: 0 }, ...cells()]));
}

function move(event) {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  const { columns, rows, marks } = chart.map;
  const { column, row } = pinned ? pinnedSpot() : {};
  const by = event.shiftKey ? 10 : 1;
  const to = {
    ArrowLeft: [column - by, row], ArrowRight: [column + by, row], ArrowUp: [column, row - by], ArrowDown: [column, row + by],
    Home: [0, row], End: [columns - 1, row],
    PageUp: [Math.max(0, ...marks.map(columnOf).filter((c) => c < column)), row],
    PageDown: [Math.min(columns - 1, ...marks.map(columnOf).filter((c) => c > column)), row],
  }[event.key];
  if (!to) return;
  event.preventDefault();
  if (!pinned) return pinHottest();
  pin({ column: clamp(to[0], 0, columns - 1), row: clamp(to[1], 0, rows.length) });
}

const pointOf = (event) => ({ x: event.offsetX, y: event.offsetY });

canvas.addEventListener("pointermove", (event) => {
  if (event.pointerType === "touch") return;
  pointer = pointOf(event);
  showTip();
});
canvas.addEventListener("pointerleave", () => {
  pointer = undefined;
  showTip();
});
canvas.addEventListener("click", (event) => pin(pointer ? spotAt(pointer) : tappedSpot(pointOf(event))));
canvas.addEventListener("focus", () => !pinned && canvas.matches(":focus-visible") && pinHottest());
canvas.addEventListener("keydown", move);
byId("history").addEventListener("keydown", (event) => event.key === "Escape" && unpin());
byId("unpin").addEventListener("click", unpin);
for (const type of ["click", "focusin"]) {
  document.addEventListener(type, (event) => pinned && !event.target.closest("#history, #whole, #controls") && unpin());
}
