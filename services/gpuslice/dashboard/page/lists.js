// How each kind of thing is listed, in whichever view.

import { element, keyed } from "./dom.js";
import { age, counted, number, percent, size } from "./format.js";
import {
  badge, gangLink, link, meter, nameOf, namedLink, nodeLink, note, quiet, standingBadge, swatch, table,
  workloadLink,
} from "./parts.js";

export const asks = (item) => item.requests.join("; ") || "no card";

export function someNodes(names, total = names.length) {
  const shown = names.slice(0, 4);
  const more = total > shown.length && quiet(`and ${number(total - shown.length)} more`);
  return total > 0 && element("span.several", shown.map(nodeLink), more);
}

export function queueList(units) {
  const row = (unit) => {
    const kind = unit.size ? "gang" : "pod";
    const who = unit.size ? `${counted(unit.pods.length, "pod")}, of which the first asks` : "Asks";
    const about = [
      `${who} for ${asks(unit)}`,
      unit.priority && `priority ${number(unit.priority)}`,
    ];
    const title = element(
      "p.line",
      namedLink(kind, unit),
      unit.size > 0 && badge(`gang of ${number(unit.size)}`, "info"),
      standingBadge(unit.standing),
    );
    const body = element(
      "div",
      title,
      element("p", about.filter(Boolean).join(" · ")),
      unit.nominated.length > 0 && element("p.line", badge("nominated", "info"), someNodes(unit.nominated)),
      element("p.quiet.reason", unit.reason),
    );
    const place = element("span.place", unit.place ? number(unit.place) : "–");
    return keyed(kind + nameOf(unit), element("li", place, body, quiet(age(unit.created))));
  };
  return element("ol.entries", units.map(row));
}

const CAUSES = {
  Preempted: ["preempted", "warn"],
  Moved: ["moved", "info"],
  GangEvicted: ["gang broken", "warn"],
  EvictedForOveruse: ["overuse", "bad"],
  NodeVanished: ["node vanished", "bad"],
  NodeOutOfService: ["node out of service", "bad"],
  ReservationRevoked: ["not bound in time", ""],
};

export function evictionList(evictions) {
  const row = (each) => {
    const body = element(
      "div",
      element("p.line", namedLink("pod", each), badge(...CAUSES[each.reason])),
      element("p.quiet.reason", each.message),
    );
    return keyed(each.uid, element("li", body, each.time > 0 && quiet(`${age(each.time)} ago`)));
  };
  return element("ul.entries", evictions.map(row));
}

export function ghostTable(ghosts) {
  return table(ghosts, nameOf, [
    ["Pod", (pod) => namedLink("pod", pod), "name"],
    ["Its vanished node", (pod) => nodeLink(pod.node)],
  ]);
}

export function limitBadge(limit) {
  if (!limit) return null;
  const refusals = limit.overBudget + limit.cardFull;
  return element(
    "span.several",
    limit.layer === "none" ? badge("not limited", "warn") : badge(limit.layer, "good"),
    limit.paced && badge("paced"),
    refusals > 0 && badge(counted(refusals, "refusal"), "bad"),
  );
}

export function useMeter({ use, memoryMiB }) {
  const tone = use.memoryMiB > memoryMiB ? "over" : "used";
  return meter(memoryMiB, [tone, use.memoryMiB], ["mark", use.peakMiB]);
}

export function idleBadge(use) {
  const rank = use?.forfeit ? ", first to go" : "";
  return use?.idleSince > 0 && badge(`idle ${age(use.idleSince)}${rank}`, "warn");
}

export const booking = (pod) =>
  `${pod.cards > 1 ? `${pod.cards} × ` : ""}${size(pod.memoryMiB)}${pod.compute ? `, ${pod.compute}%` : ""}`;

// `without` names the columns that the view makes needless.
export function podTable(pods, colours, ...without) {
  const name = (pod) => element(
    "span.line",
    element("span.labelled", swatch(colours[pod.namespace]), namedLink("pod", pod)),
    pod.terminating && badge("terminating"),
    idleBadge(pod.use),
  );
  const used = (pod) => pod.use && element("span.gauged", useMeter(pod), size(pod.use.memoryMiB));
  const columns = [
    ["Pod", name, "name"],
    ["Part of", (pod) => gangLink(pod, "gang ") || workloadLink(pod)],
    ["Node", (pod) => nodeLink(pod.node)],
    ["Booked", booking, "short"],
    ["Used", used, "short"],
    ["Could ask", (pod) => pod.suggestedMiB && size(pod.suggestedMiB), "short"],
    ["Standing", (pod) => standingBadge(pod.standing)],
    ["Held by", (pod) => limitBadge(pod.limit)],
    ["Age", (pod) => age(pod.created), "short"],
  ];
  return table(pods, nameOf, columns.filter(([label]) => !without.includes(label)));
}

export function gangBadge(gang) {
  return badge(gang.state, { running: "good", waiting: "warn" }[gang.state] ?? "bad");
}

export function gangTable(gangs) {
  return table(gangs, nameOf, [
    ["Gang", (gang) => namedLink("gang", gang), "name"],
    ["State", gangBadge],
    ["Size", (gang) => number(gang.size), "short"],
    ["Running", (gang) => number(gang.running.length), "short"],
    ["Waiting", (gang) => number(gang.waiting.length), "short"],
    ["Nodes", (gang) => someNodes(gang.nodes)],
  ]);
}

export function workloadTable(workloads) {
  const named = (each) => ({ namespace: each.namespace, name: each.owner });
  return table(workloads, (each) => nameOf(named(each)), [
    ["Workload", (each) => namedLink("workload", named(each)), "name"],
    ["Running", (each) => number(each.running), "short"],
    ["Waiting", (each) => number(each.waiting), "short"],
  ]);
}

export function namespaceTable(totals, colours) {
  const name = ({ namespace }) =>
    element("span.labelled", swatch(colours[namespace]), link({ namespace }, namespace));
  return table(totals, (total) => total.namespace, [
    ["Namespace", name, "name"],
    ["Booked", (total) => size(total.memoryMiB), "short"],
    ["Pods", (total) => number(total.pods), "short"],
    ["Waiting", (total) => number(total.waiting), "short"],
  ]);
}

export function modelTable(stocks) {
  const booked = (stock) => element(
    "span.gauged",
    meter(stock.memoryMiB, ["booked", stock.bookedMiB], ["stranded", stock.strandedMiB]),
    `${percent(stock.bookedMiB, stock.memoryMiB)}%`,
  );
  return table(stocks, (stock) => stock.model, [
    ["Model", ({ model }) => link({ view: "nodes", model }, model || "unknown"), "name"],
    ["Cards", (stock) => number(stock.cards), "short"],
    ["Booked", booked, "short"],
    ["Free", (stock) => size(stock.freeMiB), "short"],
    ["Most on a card", (stock) => size(stock.largestMiB), "short"],
    ["Out of order", (stock) => stock.closed > 0 && badge(counted(stock.closed, "card"), "bad"), "short"],
  ]);
}

// A team has several of these if its figures name models, or if its limit covers other cards.
function budget(pool, _, pools) {
  const amount = (mib) => (pool.cardMiB ? counted(mib / pool.cardMiB, "card") : size(mib));
  const borrowed = Math.min(pool.borrowedMiB ?? 0, pool.usedMiB);
  const whole = Math.max(pool.usedMiB, pool.guaranteeMiB ?? 0, pool.limitMiB ?? 0);
  const words = [
    pool.guaranteeMiB ? `guarantee ${amount(pool.guaranteeMiB)}` : pool.guaranteeMiB === 0 && "no guarantee",
    borrowed && `borrowed ${amount(borrowed)}`,
    pool.limitMiB !== null && `limit ${amount(pool.limitMiB)}`,
  ];
  const model = pool.model === "all" ? pools.length > 1 && "All models" : pool.model;
  return element(
    "div.budget",
    meter(whole, ["booked", pool.usedMiB - borrowed], ["borrowed", borrowed], ["mark", pool.guaranteeMiB]),
    element(
      "p",
      `${model ? `${model}: holds` : "Holds"} ${amount(pool.usedMiB)}`,
      quiet(words.filter(Boolean).map((word) => ` · ${word}`)),
    ),
  );
}

export function teamList(teams) {
  const row = (team) => {
    const owed = team.guaranteedWaiting > 0 && badge(`${number(team.guaranteedWaiting)} owed room`, "bad");
    const waiting = team.waiting > 0 && quiet(`${number(team.waiting)} waiting`);
    const title = element("p.line", link({ team: team.team }, team.team), owed, waiting);
    return keyed(team.team, element("li", element("div", title, team.pools.map(budget))));
  };
  return element("ul.entries.teams", teams.map(row));
}

export function concernList(concerns) {
  return concerns.map((each) => element("p.callout", each.message, " ", quiet(each.fix)));
}

// What `gpuslice why` says.
export function adviceParts(advice) {
  const reason = ({ count, nodes, reason: words }) =>
    element("li", `${counted(count, "node")} ${words}: `, someNodes(nodes, count));
  const list = (title, items) => items.length > 0 && [element("h3", title), element("ul.points", items)];
  return [
    element(`p.verdict.${advice.verdict}`, advice.summary),
    advice.preemption && note(advice.preemption),
    list("What would help", advice.help.map((step) => element("li", step))),
    list("Reasons", advice.reasons.map(reason)),
  ];
}
