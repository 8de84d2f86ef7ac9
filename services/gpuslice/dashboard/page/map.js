// The map: a tile for each node, and in it each card, filled with its pods.

import { element, filterButton, styled, titled, update } from "./dom.js";
import { colourOf, counted, gib, sum } from "./format.js";

const MOST_IN_FULL = 400; // Cards. Beyond it each is one small bar.

let tiles = new Map();

export function drawMap(nodes, filters) {
  const compact = sum(nodes, (node) => node.cards.length || 1) > MOST_IN_FULL;
  const drawn = nodes.map((node) => {
    const likeness = JSON.stringify([compact, filters.namespace, node]);
    const old = tiles.get(node.name);
    const draw = compact ? smallTile : fullTile;
    return [node.name, old?.likeness === likeness ? old : { likeness, tile: draw(node, filters) }];
  });
  const map = document.getElementById("map");
  const sameNodes = drawn.length === tiles.size && drawn.every(([name]) => tiles.has(name));
  if (sameNodes) {
    for (const [name, { tile }] of drawn) {
      if (tiles.get(name).tile !== tile) tiles.get(name).tile.replaceWith(tile);
    }
  } else {
    map.replaceChildren(...drawn.map(([, { tile }]) => tile));
  }
  tiles = new Map(drawn);
  map.classList.toggle("compact", compact);

  const none = Object.values(filters).some(Boolean) ? "No card matches." : "No node has cards yet.";
  const hint = compact ? "Pick a node to see its pods." : nodes.length ? "" : none;
  update(document.getElementById("hint"), hint ? [element("span", "", hint)] : []);
}

const share = (part, card) => `${Math.min((100 * part) / (card.memoryMiB || 1), 100)}%`;
const taken = (card) => card.bookedMemoryMiB + card.outsideMemoryMiB;
const isClosed = (card) => !card.freeMemoryMiB && taken(card) < card.memoryMiB;
const rest = (card) => (card.strandedMemoryMiB ? "stranded" : isClosed(card) ? "closed" : "free");
const badge = (text) => element("span", "badge", text);

function troubles(node) {
  return [!node.ready && "NotReady", node.cordoned && "cordoned"].filter(Boolean);
}

function fullTile(node, filters) {
  const models = [...new Set(node.cards.map((card) => card.model))].join(", ");
  return element(
    "article",
    "node",
    element(
      "h3",
      "",
      titled(filterButton("node", node.name, "name", node.name), node.name),
      ...troubles(node).map(badge),
      titled(element("span", "models", models), models),
    ),
    ...node.cards.map((card) => cardRow(card, filters)),
    ...node.taints.map((taint) => element("p", "quiet", `Taint ${taint}`)),
    ...node.problems.map((problem) => element("p", "trouble", problem)),
  );
}

function cardRow(card, filters) {
  const state = [!card.healthy && "unhealthy", card.cordoned && "cordoned"].filter(Boolean);
  const pods = card.pods.map((pod) => {
    const faded = filters.namespace && pod.namespace !== filters.namespace;
    const label = element("span", "name", pod.name);
    const slice = element("span", `pod ${faded || pod.terminating ? "faded" : ""}`, label);
    const compute = pod.compute ? `, ${pod.compute}% compute` : "";
    const about = `${gib(pod.memoryMiB)} GiB${compute}${pod.terminating ? ", terminating" : ""}`;
    styled(slice, { width: share(pod.memoryMiB, card), "--colour": colourOf(pod.namespace) });
    return titled(slice, `${pod.namespace}/${pod.name}\n${about}`);
  });
  const bar = element("div", `bar ${rest(card)}`, ...pods, ...outsideUse(card), ...state.map(badge));
  const compute = styled(element("div", "compute"), { width: `${Math.min(card.bookedCompute, 100)}%` });
  const left = `${gib(Math.max(card.memoryMiB - taken(card), 0))} GiB ${rest(card)}`;
  const over = card.bookedMemoryMiB > card.memoryMiB ? "trouble" : "";
  const row = element(
    "div",
    "card",
    element("span", "index", card.index),
    element("div", "gauges", bar, compute),
    element("span", `amount ${over}`, `${gib(card.bookedMemoryMiB)}/${gib(card.memoryMiB)} GiB`),
  );
  const mode = card.exclusive ? "\nExclusive: one container at a time" : "";
  return titled(row, `${card.model}, ${card.uuid}\n${left}, ${card.bookedCompute}% compute booked${mode}`);
}

const usedOutside = (mib) => `${gib(mib)} GiB in use outside gpuslice`;

function outsideUse(card) {
  if (!card.outsideMemoryMiB) return [];
  const slice = element("span", "pod outside", element("span", "name", "outside gpuslice"));
  styled(slice, { width: share(card.outsideMemoryMiB, card) });
  return [titled(slice, usedOutside(card.outsideMemoryMiB))];
}

// Nodes' names mostly differ at the end of their first part.
function shortened(name) {
  const part = name.length > 13 && /^[a-z]/.test(name) ? name.split(".")[0] : name;
  return part.length > 13 ? `${part.slice(0, 4)}…${part.slice(-7)}` : part;
}

function smallTile(node, filters) {
  const own = (card) => card.pods.filter((pod) => pod.namespace === filters.namespace);
  const booked = (card) =>
    filters.namespace ? sum(own(card), (pod) => pod.memoryMiB) : card.bookedMemoryMiB;
  const bars = node.cards.map((card) =>
    styled(element("i", rest(card)), {
      "--own": share(booked(card), card),
      "--booked": share(card.bookedMemoryMiB, card),
      "--taken": share(taken(card), card),
    }),
  );
  const said = [...troubles(node), ...node.problems];
  const label = element("span", said.length ? "name trouble" : "name", shortened(node.name));
  const tile = filterButton("node", node.name, "node", label, element("span", "bars", ...bars));
  if (filters.namespace) styled(tile, { "--accent": colourOf(filters.namespace) });
  const outside = sum(node.cards, (card) => card.outsideMemoryMiB);
  const lines = [node.name, counted(node.cards.length, "card"), outside && usedOutside(outside), ...said, ...node.taints];
  return titled(tile, lines.filter(Boolean).join("\n"));
}
