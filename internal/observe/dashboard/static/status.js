// The top of the page. It is always of the present: neither a pause nor a selection stops it.

import { prose } from "./names.js";
import { byId, count, element, plural, update } from "./text.js";

export function showHealth(kind, text, problems) {
  byId("health").className = `pill ${kind}`;
  update(byId("health"), [new Text(text)]);
  update(byId("problems"), problems.map((problem) => element("p", "problem", prose(problem))));
}

export function showTotals(summary) {
  const live = summary.nodes.filter((node) => node.state !== "down" && node.state !== "dead").length;
  const inUse = [[summary.waiting_writes, "waiting transaction"], [summary.watchers, "watcher"], [summary.resp_connections, "RESP connection"]];
  update(byId("totals"), [
    element("span", "", element("b", "", summary.measured ? count(summary.ops_per_s) : "?"), " operations/s"),
    element("span", "", element("b", "", `${live} of ${summary.nodes.length}`), " nodes up"),
    element("span", "", plural(summary.partition_count, "partition")),
    element("span", "", `cluster ${summary.cluster_id.slice(0, 8)}`),
    ...inUse.filter(([n]) => n > 0).map(([n, noun]) => element("span", "", plural(n, noun))),
  ]);
  update(byId("notices"), [...stillOpen(summary.nodes), ...upgrade(summary.upgrade)]);
}

const notice = (title, text) => element("p", "notice", element("b", "", title), " ", text);

// A cluster in which no node has a certificate was never meant to be locked.
function stillOpen(nodes) {
  const known = nodes.filter((node) => node.tls_mode);
  const open = known.filter((node) => node.tls_mode !== "require");
  if (open.length === 0 || known.every((node) => node.tls_mode === "off")) return [];
  const modes = [...new Set(open.map((node) => node.tls_mode))].map((mode) => {
    const ids = open.filter((node) => node.tls_mode === mode).map((node) => node.id);
    return `${mode} on ${ids.length > 1 ? "nodes" : "node"} ${ids.join(", ")}`;
  });
  return [notice("Still open to callers without TLS or a token.", `--tls-mode is ${modes.join("; ")}. To see who relies on that, run kvctl status.`)];
}

function upgrade(state) {
  if (!state) return [];
  const progress = `Protocol ${state.active_version} is active, and ${state.upgraded_nodes} of ${state.nodes} nodes can speak ${state.newest_version}.`;
  return [notice("An upgrade is under way.", state.waits_for ? `${progress} To finish it, ${state.waits_for}.` : progress)];
}
