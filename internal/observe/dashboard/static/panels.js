// The cards, the lists and the tables.

import { nodeColour } from "./colours.js";
import { name, prose } from "./names.js";
import { count, dayAndClock, element, fill, percent, pill } from "./text.js";

const shownFindings = 4;

export function showPanels(summary) {
  fill("findings", ...findings(summary));
  fill("restraints", ...summary.restraints.map(restraint));
  fill("remedies", ...summary.remedies.map(remedy));
  const busiest = Math.max(1, ...summary.nodes.map((node) => node.ops_per_s));
  const mixed = new Set(summary.nodes.map((node) => node.version).filter(Boolean)).size > 1;
  fill("nodes", ...summary.nodes.map((node) => nodeCard(node, busiest, mixed, summary.measured)));
  const none = summary.measured ? "None" : "Not known";
  fill("keys", table("Key", summary.keys, 9, none));
  fill("tenants", table("Tenant", summary.tenants, 3, none));
  fill("callers", table("Caller", summary.callers, 3, none));
  fill("partitions", table("Partition", summary.partitions, 3, none));
  fill("steps", ...summary.steps.map((step) => element("p", "", pill("remedy", "under way"), " ", prose(step))));
}

// A line wraps between its parts, so a long name takes no room from its neighbours.
const line = (...parts) => element("div", "line", ...parts);
const dim = (text) => (text ? element("span", "dim", text) : "");
const inTenant = (tenant) => (tenant ? element("span", "pair", dim("in"), name(tenant, "dim")) : "");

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
  const tenant = item.kind === "key" || item.kind === "sequence" ? item.where : "";
  return element("div", `panel finding ${item.remedy && "treated"}`,
    line(element("span", "pair", dim(item.kind), name(item.name, "strong")), inTenant(tenant)),
    line(item.diagnosis ? pill("heat", item.diagnosis) : pill("", "no diagnosis"), dim("→"),
      item.remedy ? pill("remedy", item.remedy) : pill("", "no remedy in force"),
      element("b", "", percent(item.share))));
}

function restraint(held) {
  return line(pill("remedy", held.by), dim(`holds back ${held.kind}`), name(held.name, "strong"), inTenant(held.where),
    element("span", "", element("b", "", `${count(held.refused_per_s)}/s`), ` refused, ${count(held.admitted_per_s)}/s admitted`),
    dim(held.by === "throttle" && "until the overload has passed"));
}

function remedy(given) {
  return line(pill("remedy", given.remedy), dim(given.kind), name(given.name, "strong"), inTenant(given.where),
    element("span", "", given.until), dim(given.ends && `(ends at ${dayAndClock(given.ends)})`));
}

function bar(fraction, colour) {
  const filled = element("span", "");
  Object.assign(filled.style, { width: `${100 * fraction}%`, background: colour });
  return element("div", "bar", filled);
}

function nodeCard(node, busiest, withVersion, measured) {
  const state = node.state === "live" ? "" : pill(node.state.startsWith("drain") ? "" : "trouble", node.state);
  const swatch = element("span", "swatch");
  swatch.style.background = nodeColour(node.id);
  return element("div", "node",
    element("div", "", swatch, element("b", "", `Node ${node.id}`), state, pill("", node.controller ? "controller" : ""), element("span", "rate", measured ? `${count(node.ops_per_s)}/s` : "?")),
    bar(node.ops_per_s / busiest, nodeColour(node.id)),
    element("div", "dim", `${node.address} · leads ${node.leaders} of ${node.replicas}`, withVersion && node.version ? ` · ${node.version}` : ""));
}

// table shows the first few items, and any later one that has a diagnosis or a remedy.
function table(title, items, few, none) {
  const head = element("tr", "", element("th", "", title),
    ...["Reads/s", "Writes/s", "Share"].map((text) => element("th", "number", text)));
  const rows = items.filter((item, i) => i < few || item.diagnosis || item.remedy).map((item) => element("tr", "",
    element("td", "", line(name(item.name), name(item.where, "dim"), pill("heat", item.diagnosis), pill("remedy", item.remedy))),
    ...[count(item.reads_per_s), count(item.writes_per_s), percent(item.share)].map((text) => element("td", "number", text))));
  if (rows.length === 0) rows.push(element("tr", "", Object.assign(element("td", "dim", none), { colSpan: head.cells.length })));
  return element("table", "", head, ...rows);
}
