// The figures above the map, and the lists beside it.

import { element, filterButton, styled, update } from "./dom.js";
import { age, colourOf, counted, gib, number, sum } from "./format.js";

const MOST_ROWS = 8;
const expanded = new Set();

export function expand(id) {
  expanded.add(id);
}

export function drawFigures({ nodes, waiting }, filters) {
  const cards = nodes.flatMap((node) => node.cards);
  const size = sum(cards, (card) => card.memoryMiB);
  const shares = cards.flatMap((card) => card.pods);
  const own = shares.filter((pod) => !filters.namespace || pod.namespace === filters.namespace);
  const booked = sum(own, (pod) => pod.memoryMiB);
  const stranded = sum(cards, (card) => card.strandedMemoryMiB);
  const usable = (card) => card.freeMemoryMiB - card.strandedMemoryMiB;
  const largest = cards.reduce((most, card) => Math.max(most, usable(card)), 0);
  const oldest = waiting.reduce((first, pod) => Math.min(first, pod.created), Infinity);
  const strandedOn = cards.filter((card) => card.strandedMemoryMiB).length;
  const where = `${counted(cards.length, "card")} on ${counted(nodes.length, "node")}`;
  const whose = filters.namespace ? "Booked by this namespace" : "Booked";
  const narrowed = Object.values(filters).some(Boolean);
  update(document.getElementById("figures"), [
    figure(whose, Math.floor((100 * booked) / (size || 1)), "%", `${gib(booked)} of ${gib(size)} GiB, ${where}`),
    figure("Free", gib(sum(cards, usable)), "GiB", `at most ${gib(largest)} GiB on one ${narrowed ? "of these cards" : "card"}`),
    figure("Stranded", gib(stranded), "GiB", `on ${counted(strandedOn, "card")}`),
    figure("Waiting", number(waiting.length), waiting.length === 1 ? "pod" : "pods",
      waiting.length ? `the oldest for ${age(oldest * 1000)}` : "every pod has its cards"),
  ]);
}

function figure(label, value, unit, note) {
  const amount = element("b", "", value, element("small", "", unit));
  return element("div", "figure", element("h2", "", label), amount, element("p", "quiet", note));
}

export function drawLists({ nodes, waiting, namespaces, ghosts, cleanups }) {
  const alike = new Map(); // Replicas wait for one reason, and get one row.
  for (const pod of waiting) {
    const key = JSON.stringify([pod.namespace, pod.requests, pod.reason]);
    if (alike.has(key)) alike.get(key).more += 1;
    else alike.set(key, { pod, more: 0 });
  }
  list("waiting", [...alike.values()], "No pod waits.", ({ pod, more }) => [
    headline(pod, age(pod.created * 1000)),
    element("p", "asks", pod.requests.join("; ") || "no card", more > 0 && `, and ${number(more)} more like it`),
    element("p", "quiet", pod.reason),
  ]);

  list("namespaces", namespaces, "No pod holds a card.", (total) => [
    filterButton("namespace", total.namespace, "line",
      swatch(total.namespace),
      element("span", "name", total.namespace),
      element("span", "quiet", `${counted(total.pods, "pod")} · ${gib(total.memoryMiB)} GiB`)),
  ]);

  const losses = nodes
    .map((node) => ({ name: node.name, mib: sum(node.cards, (card) => card.strandedMemoryMiB) }))
    .filter((node) => node.mib)
    .sort((a, b) => b.mib - a.mib);
  list("stranded", losses, "No free memory is out of every pod's reach.", ({ name, mib }) => [
    filterButton("node", name, "line",
      element("i", "stranded"), element("span", "name", name), element("span", "quiet", `${gib(mib)} GiB`)),
  ]);

  const due = ghosts.map((pod) => ({ ...pod, message: `Still on ${pod.node}, which no longer exists.` }));
  list("cleanups", [...due, ...cleanups], "None lately.", (each) => [
    headline(each, each.reason ? `${age(Date.parse(each.time))} ago` : "due"),
    element("p", "quiet", each.message),
  ]);
}

const swatch = (namespace) => styled(element("i", "booked"), { "--accent": colourOf(namespace) });

function headline(pod, aside) {
  const name = element("span", "name", element("span", "quiet", `${pod.namespace}/`), pod.name);
  return element("div", "line", name, element("span", "quiet", aside));
}

function list(id, items, none, row) {
  const most = expanded.has(id) ? 500 : MOST_ROWS;
  const rows = items.slice(0, most).map((item) => element("li", "", ...row(item)));
  if (items.length > most) {
    const more = `${number(items.length - most)} more ${items.length - most > 1 ? "rows" : "row"}`;
    const offer = expanded.has(id) ? `${more}. Filter to see them.` : element("button", "more", more);
    rows.push(element("li", "quiet", offer));
  }
  update(document.getElementById(id), rows.length ? rows : [element("li", "quiet", none)]);
}
