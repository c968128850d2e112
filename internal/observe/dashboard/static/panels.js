// Everything but the chart.

import { nodeColour } from "./colours.js";
import { byId, count, dayAndClock, element, fill, percent, pill, plural } from "./text.js";

const shownFindings = 4;
const shownRestraints = 4;

export function showHealth(kind, text, problems) {
  Object.assign(byId("health"), { className: `pill ${kind}`, textContent: text });
  const shown = byId("problems");
  if (shown.textContent !== problems.join("")) { // or a screen reader would repeat them every second
    shown.replaceChildren(...problems.map((problem) => element("p", "problem", problem)));
  }
}

export function showPanels(summary) {
  const problems = [...summary.problems, ...summary.missing];
  showHealth(summary.healthy ? "good" : "trouble", summary.healthy ? "healthy" : "not healthy", problems);
  const live = summary.nodes.filter((node) => node.state !== "down" && node.state !== "dead").length;
  fill("totals",
    element("span", "", element("b", "", summary.measured ? count(summary.ops_per_s) : "?"), " operations/s"),
    element("span", "", element("b", "", `${live} of ${summary.nodes.length}`), " nodes up"),
    element("span", "", plural(summary.partition_count, "partition")),
    element("span", "", `cluster ${summary.cluster_id.slice(0, 8)}`));
  fill("findings", ...findings(summary));
  byId("restraints").hidden = summary.restraints.length === 0;
  fill("restraints", ...restraints(summary.restraints));
  const busiest = Math.max(1, ...summary.nodes.map((node) => node.ops_per_s));
  fill("nodes", ...summary.nodes.map((node) => nodeCard(node, busiest)));
  fill("keys", table("Key", summary.keys, 9));
  fill("tenants", table("Tenant", summary.tenants, 3));
  fill("callers", table("Caller", summary.callers, 3));
  fill("partitions", table("Partition", summary.partitions, 3));
  fill("steps", ...summary.steps.map((step) => element("p", "", pill("remedy", "under way"), " ", step)));
  const everything = byId("everything").checked;
  fill("events", element("table", "", ...summary.events.filter((event) => everything || !event.detail).map(eventRow)));
}

function findings(summary) {
  const all = summary.findings;
  const calm = (title, hint) => element("div", "panel finding calm", element("b", "", title), element("span", "dim", hint));
  if (!summary.measured) return [calm("The load is not known", "The controller measures it, and does not answer.")];
  if (summary.ops_per_s === 0) return [calm("No traffic", "To make some: kvctl bench viral-item")];
  if (all.length === 0) return [calm("Nothing is hot", "No key, range, tenant or caller takes more than its share.")];
  if (all.length <= shownFindings) return all.map(finding);
  return [...all.slice(0, shownFindings - 1).map(finding), calm(`${all.length - shownFindings + 1} more`, "They are in the tables below.")];
}

function finding(item) {
  const tenant = item.kind === "key" || item.kind === "sequence" ? `in ${item.where}` : "";
  return element("div", `panel finding ${item.remedy && "treated"}`,
    element("div", "", element("span", "dim", item.kind), name("span", item.name), element("span", "dim", tenant)),
    element("div", "",
      item.diagnosis ? pill("heat", item.diagnosis) : pill("", "not hot"), element("span", "dim", "→"),
      item.remedy ? pill("remedy", item.remedy) : pill("", "no remedy in force"),
      element("b", "", percent(item.share))));
}

function restraints(all) {
  const rows = all.slice(0, shownRestraints).map((held) => element("div", "",
    pill("remedy", held.by), element("span", "dim", `holds back ${held.kind}`), name("b", held.name),
    element("span", "dim", held.where && `in ${held.where} ·`),
    element("span", "", element("b", "", `${count(held.refused_per_s)}/s`), ` refused, ${count(held.admitted_per_s)}/s admitted`)));
  const more = all.length - rows.length;
  return more > 0 ? [...rows, element("div", "dim", `${more} more: see kvctl limit list`)] : rows;
}

// name is for users' text, which may be too long to show whole.
function name(tag, text, ...more) {
  return Object.assign(element(tag, "name", text, ...more), { title: text });
}

function bar(fraction, colour) {
  const filled = element("span", "");
  Object.assign(filled.style, { width: `${100 * fraction}%`, background: colour });
  return element("div", "bar", filled);
}

function nodeCard(node, busiest) {
  const state = node.state === "live" ? "" : pill(node.state.startsWith("drain") ? "" : "trouble", node.state);
  const swatch = element("span", "swatch");
  swatch.style.background = nodeColour(node.id);
  return element("div", "node",
    element("div", "", swatch, element("b", "", `Node ${node.id}`), state, pill("", node.controller ? "controller" : ""), element("span", "rate", `${count(node.ops_per_s)}/s`)),
    bar(node.ops_per_s / busiest, nodeColour(node.id)),
    element("div", "dim", `${node.address} · leads ${node.leaders} of ${node.replicas}`));
}

// table shows the first few items, and any later one that has a diagnosis or a remedy.
function table(title, items, few) {
  const head = element("tr", "", element("th", "", title),
    ...["Reads/s", "Writes/s", "Share"].map((text) => element("th", "number", text)), element("th", "verdict", "Diagnosis and remedy"));
  const rows = items.filter((item, i) => i < few || item.diagnosis || item.remedy).map((item) => element("tr", "",
    name("td", item.name, element("span", "dim", item.where && ` ${item.where}`)),
    ...[count(item.reads_per_s), count(item.writes_per_s), percent(item.share)].map((text) => element("td", "number", text)),
    element("td", "verdict", pill("heat", item.diagnosis), pill("remedy", item.remedy))));
  if (rows.length === 0) rows.push(element("tr", "", Object.assign(element("td", "dim", "None"), { colSpan: head.cells.length })));
  return element("table", "", head, ...rows);
}

function eventRow(event) {
  return element("tr", "",
    element("td", "time", dayAndClock(event.time)),
    element("td", "action", pill(event.tone, event.action)),
    element("td", "", element("b", "name", event.subject), " ", pill("heat", event.diagnosis), event.actor ? ` by ${event.actor} ` : " ",
      element("span", "dim", event.reason)));
}
