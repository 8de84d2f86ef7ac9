// A function for each kind of view that the server sends. Each returns the children of <main>.

import { cardBadges, cardRow, cardSummary, legend, nodeBadges, tiles } from "./cards.js";
import { element, keyed } from "./dom.js";
import { age, counted, gib, number, percent, size } from "./format.js";
import * as lists from "./lists.js";
import {
  about, badge, chips, facts, figure, gangLink, heading, here, link, meter, nameOf, namedLink, nodeLink,
  note, paged, panel, quiet, standingBadge, swatch, table, workloadLink,
} from "./parts.js";

const NO_EVICTIONS = "None lately.";
const NO_BUDGETS = "No team has a budget. Set one with: gpuslice teams set";

// A panel for a list that is only worth showing if it has something.
const optional = (title, page, draw) => page?.total > 0 && panel(title, paged(page, draw));

function usedFigure({ usedMiB, measuredMiB }) {
  if (!measuredMiB) return figure("Used", "–", "", note("no pod's use is measured"));
  const words = `${gib(usedMiB)} of the ${size(measuredMiB)} that measured pods book`;
  return figure("Used", percent(usedMiB, measuredMiB), "%", meter(measuredMiB, ["used", usedMiB]), note(words));
}

function bookedFigure(label, { bookedMiB }, pool) {
  const words = `${gib(bookedMiB)} of the pool's ${size(pool.memoryMiB)}`;
  const bar = meter(pool.memoryMiB, ["booked", bookedMiB]);
  return figure(label, percent(bookedMiB, pool.memoryMiB), "%", bar, note(words));
}

function freeFigure(label, pool) {
  const stranded = link({ view: "nodes", show: "stranded" }, `${size(pool.strandedMiB)} stranded`);
  const largest = note(`at most ${size(pool.largestMiB)} on one card`);
  return figure(label, gib(pool.freeMiB), "GiB", largest, pool.strandedMiB > 0 && note(stranded));
}

function waitingFigure({ count, since }) {
  const words = count ? `the oldest for ${age(since)}` : "no pod waits";
  return figure("Waiting", number(count), count === 1 ? "pod" : "pods", note(words));
}

function namespaceChips(names, colours) {
  return chips("namespace", names.map((name) => [name, swatch(colours[name]), name]));
}

function overview(view, { colours }) {
  const { pool, held, waiting, models, nodes, queue, teams, concerns, namespaces, evictions } = view;
  const drawNodes = (items) => tiles(items, colours);
  const drawNamespaces = (items) => lists.namespaceTable(items, colours);
  const entry = ({ namespace }) => link({ namespace }, swatch(colours[namespace]), namespace);
  const key = element("p.key", namespaces.items.map(entry));
  const figures = [bookedFigure("Booked", held, pool), usedFigure(held), freeFigure("Free", pool)];
  const side = [
    panel("Queue", paged(queue, lists.queueList, "No pod waits.", { view: "queue" })),
    teams.total
      ? panel("Teams", lists.concernList(concerns), paged(teams, lists.teamList, "", { view: "teams" }))
      : panel("Namespaces", paged(namespaces, drawNamespaces, "No pod holds a card.", { view: "teams" })),
  ];
  const wide = [
    panel("Nodes", key, paged(nodes, drawNodes, "No node has cards yet.", { view: "nodes" }), legend()),
    panel("Recent evictions", paged(evictions, lists.evictionList, NO_EVICTIONS, { view: "evictions" })),
    models.length > 0 && panel("Models", lists.modelTable(models)),
  ];
  return [
    element("h1.unseen", "Overview"),
    element("div.figures", figures, waitingFigure(waiting)),
    element("div.columns", element("div.stack.side", side), element("div.stack", wide)),
  ];
}

function nodes({ nodes: page, models, namespaces }, { colours }) {
  const states = [["trouble", "In trouble"], ["free", "With room"], ["stranded", "With stranded memory"]];
  return [
    heading("", "Nodes", quiet(number(page.total))),
    element("div.filters", chips("show", states), chips("model", models.map((model) => [model, model]))),
    namespaceChips(namespaces, colours),
    panel("Cards", paged(page, (items) => tiles(items, colours, here().namespace), "No node matches."), legend()),
  ];
}

function queue({ queue: page, held, gangs, namespaces }, { colours }) {
  return [
    heading("", "Queue", note("In the order of their turns. A small pod may pass one that does not fit.")),
    namespaceChips(namespaces, colours),
    panel("Waiting", paged(page, lists.queueList, "No pod waits.")),
    optional("Without a turn", held, lists.queueList),
    optional("Gangs", gangs, lists.gangTable),
  ];
}

function teams({ teams: page, concerns, namespaces }, { colours }) {
  return [
    heading("", "Teams", note("What a team books beyond its guarantee is borrowed, and can be taken back.")),
    ...lists.concernList(concerns),
    element(
      "div.halves",
      panel("Budgets", paged(page, lists.teamList, NO_BUDGETS)),
      panel("Namespaces", paged(namespaces, (items) => lists.namespaceTable(items, colours), "No pod holds a card.")),
    ),
  ];
}

function use({ pods, namespaces }, { colours }) {
  return [
    heading("", "Use against booking", note("Pods with the most unused memory come first. The mark is the peak.")),
    element("div.filters", chips("show", [["idle", "Idle"]]), namespaceChips(namespaces, colours)),
    panel("Pods", paged(pods, (items) => lists.podTable(items, colours, "Part of"), "No pod matches.")),
  ];
}

function evictions({ evictions: page, ghosts, namespaces }, { colours }) {
  return [
    heading("", "Evictions", note("With other clean-ups, for as long as the API server keeps their Events.")),
    namespaceChips(namespaces, colours),
    optional("Due to be cleaned up", ghosts, lists.ghostTable),
    panel("Recent evictions", paged(page, lists.evictionList, NO_EVICTIONS)),
  ];
}

function hardLimits({ limits, layer }) {
  const what = limits === "all" ? "memory and compute" : limits;
  return limits === "off" || layer === "none" ? what : `${what}, by the ${layer}`;
}

function node({ node: it, pods, nominees, evictions: evicted }, { colours }) {
  const card = (each, i) => {
    const made = panel(
      `Card ${each.index}`,
      element("p.line", element("b", each.model), quiet(each.uuid), cardBadges(each)),
      cardRow(each, colours),
      note(cardSummary(each)),
      pods[i].length > 0 && lists.podTable(pods[i], colours, "Node", "Could ask"),
    );
    return keyed(each.uuid, made);
  };
  return [
    heading("Node", it.name, nodeBadges(it)),
    ...it.problems.map((problem) => element("p.callout", problem)),
    about(
      ["Cards", number(it.cards.length)],
      ["Hard limits", hardLimits(it)],
      ["Address", it.address],
      ["Taints", it.taints.join(", ")],
    ),
    optional("Nominated for this node", nominees, lists.queueList),
    ...it.cards.map(card),
    optional("Recent evictions", evicted, lists.evictionList),
  ];
}

function whyPanel({ reason }, advice) {
  const condition = !advice?.summary.includes(reason) && [element("h3", "Its condition says"), note(reason)];
  return panel("Why it waits", advice && lists.adviceParts(advice), condition);
}

function turnFacts(unit, turns) {
  return [
    ["Place in the queue", unit.place ? `${number(unit.place)} of ${number(turns)}` : "none yet"],
    ["Waits for", age(unit.created)],
    ["Priority", number(unit.priority)],
    ["Standing", standingBadge(unit.standing)],
    ["Nominated for", lists.someNodes(unit.nominated)],
  ];
}

function belongingFacts(it, team) {
  return [
    ["Namespace", link({ namespace: it.namespace }, it.namespace)],
    ["Team", team && link({ team }, team)],
    ["Workload", workloadLink(it)],
    ["Gang", gangLink(it)],
  ];
}

function waitingPod({ pod, unit, turns, team, evictions: evicted }, { advice }) {
  return [
    heading("Pod", nameOf(pod), badge("waiting", "warn")),
    about(["Asks for", lists.asks(pod)], ...turnFacts(unit, turns), ...belongingFacts(pod, team)),
    whyPanel(pod, advice),
    optional("Recent evictions", evicted, lists.evictionList),
  ];
}

function usePanel(pod) {
  const { use: seen } = pod;
  if (!seen) return panel("Use against booking", note("Its use is not measured."));
  return panel("Use against booking", lists.useMeter(pod), facts(
    ["Used", `${size(seen.memoryMiB)} of ${size(pod.memoryMiB)}`],
    ["Peak", size(seen.peakMiB)],
    ["Compute", seen.compute !== null && `${seen.compute}%, at most ${seen.peakCompute}%`],
    ["Watched for", age(seen.since)],
    ["Could ask for", pod.suggestedMiB ? size(pod.suggestedMiB) : ""],
  ));
}

function limitPanel({ limit }, host) {
  if (!limit) {
    const unknown = "None is known: it has whole cards, or its node has yet to report.";
    return panel("Hard limit", note(host.limits === "off" ? "None: its node has them turned off." : unknown));
  }
  const refusals = (count, lesson) => count > 0 && `${counted(count, "time")}: ${lesson}`;
  return panel("Hard limit", facts(
    ["Held by", lists.limitBadge(limit)],
    ["Because", limit.why],
    ["Refused over its budget", refusals(limit.overBudget, "it must book more")],
    ["Refused as the card was full", refusals(limit.cardFull, "something else took too much")],
  ));
}

function runningPod({ pod, node: host, team, evictions: evicted }, { colours }) {
  const state = pod.terminating ? badge("terminating") : badge("bound", "good");
  return [
    heading("Pod", nameOf(pod), state, lists.idleBadge(pod.use)),
    about(
      ["Node", nodeLink(pod.node)],
      ["Booked", lists.booking(pod)],
      ["Age", age(pod.created)],
      ["Standing", standingBadge(pod.standing)],
      ...belongingFacts(pod, team),
    ),
    element("div.halves", usePanel(pod), limitPanel(pod, host)),
    panel("Its cards", host.cards.map((card) => cardRow(card, colours, pod.namespace))),
    optional("Recent evictions", evicted, lists.evictionList),
  ];
}

function gang({ gang: it, unit, turns, team, pods, members }, { advice, colours }) {
  const waiting = (items) => table(items, nameOf, [
    ["Pod", (pod) => namedLink("pod", pod), "name"],
    ["Asks for", lists.asks],
    ["Age", (pod) => age(pod.created), "short"],
  ]);
  return [
    heading("Gang", nameOf(it), lists.gangBadge(it)),
    about(
      ["Size", number(it.size)],
      ["Running", number(it.running.length)],
      ["Within one", it.topology],
      ...(unit ? turnFacts(unit, turns) : []),
      ...belongingFacts(it, team),
    ),
    unit && whyPanel(unit, advice),
    optional("Waiting members", members, waiting),
    optional("Members with cards", pods, (items) => lists.podTable(items, colours, "Part of")),
  ];
}

// A team, a namespace or a workload.
function group({ title, name, pool, held, waiting, ...has }, { colours }) {
  return [
    heading(title, name),
    element(
      "div.figures",
      bookedFigure("Share of the pool", held, pool),
      usedFigure(held),
      freeFigure("Free in the pool", pool),
      waitingFigure(waiting),
    ),
    ...lists.concernList(has.concerns),
    optional("Waiting", has.queue, lists.queueList),
    optional("Budget", has.teams, lists.teamList),
    optional("Namespaces", has.namespaces, (items) => lists.namespaceTable(items, colours)),
    optional("Recent evictions", has.evictions, lists.evictionList),
    optional("Gangs", has.gangs, lists.gangTable),
    panel("Pods", paged(has.pods, (items) => lists.podTable(items, colours), "No pod holds a card.")),
  ];
}

function search({ text, ...found }, { colours }) {
  const names = (kind) => (items) => element("p.several", items.map((name) => link({ [kind]: name }, name)));
  const panels = [
    optional("Teams", found.teams, names("team")),
    optional("Namespaces", found.namespaces, names("namespace")),
    optional("Nodes", found.nodes, names("node")),
    optional("Workloads", found.workloads, lists.workloadTable),
    optional("Gangs", found.gangs, lists.gangTable),
    optional("Waiting", found.queue, lists.queueList),
    optional("Pods", found.pods, (items) => lists.podTable(items, colours)),
    optional("Due to be cleaned up", found.ghosts, lists.ghostTable),
    optional("Recent evictions", found.evictions, lists.evictionList),
  ];
  return [heading("Search", text), ...(panels.some(Boolean) ? panels : [note("Nothing has such a name.")])];
}

function missing({ title, name, ghosts, evictions: evicted }) {
  return [
    heading("", title, note(link({ q: name }, "Search for similar names"))),
    optional("Due to be cleaned up", ghosts, lists.ghostTable),
    optional("Recent evictions", evicted, lists.evictionList),
  ];
}

export const VIEWS = {
  overview, nodes, queue, teams, use, evictions, node, waitingPod, runningPod, gang, group, search, missing,
};
