// Keeps the page in step with its address, and with the server.

import { element, having, keyed, update } from "./dom.js";
import { age, counted, now, number, setClock } from "./format.js";
import { address, here, link } from "./parts.js";
import { VIEWS } from "./views.js";

const POLL_MS = 1000;
const TYPING_MS = 120;
const PATIENCE_MS = 20000;
const STALLED_SECONDS = 30; // A sound scheduler binds a pod, or says why not, well within this.
const TABS = ["Overview", "Queue", "Teams", "Nodes", "Use", "Evictions"];

const [main, nav, form, pulse, warnings] =
  ["main", "nav", "form", "#pulse", "#warnings"].map((selector) => document.querySelector(selector));

let shown = null; // The last answer: its `search`, `etag` and `state`, and when it was `heard`.
let failure = ""; // Why the last request got none.
let request = null;
let timer = 0;
let typing = 0;
let onArrival = null; // What to do once the view of a new address is drawn.

async function poll() {
  clearTimeout(timer);
  request?.abort();
  const own = (request = new AbortController());
  if (!document.hidden || !shown) {
    const problem = await refresh(AbortSignal.any([own.signal, AbortSignal.timeout(PATIENCE_MS)]));
    if (own !== request) return;
    failure = problem;
  }
  timer = setTimeout(poll, POLL_MS);
  if (!document.hidden) draw();
}

// Returns what went wrong, if anything.
async function refresh(signal) {
  const { search } = location;
  const headers = shown?.search === search ? { "If-None-Match": shown.etag } : {};
  try {
    const reply = await fetch(`state.json${search}`, { cache: "no-store", headers, signal });
    if (!reply.ok && reply.status !== 304) return `The dashboard's server answers with status ${reply.status}.`;
    const state = reply.ok ? await reply.json() : shown.state;
    setClock(reply.headers.get("Date"));
    shown = { search, state, etag: reply.headers.get("ETag"), heard: now() };
    return "";
  } catch {
    return "The dashboard's server does not answer. See that it, and any port-forward, still runs.";
  }
}

function draw() {
  const state = shown?.state;
  const view = shown?.search === location.search ? state.view : null;
  drawStatus(state, view);
  update(nav, TABS.map((label) => tab(label, view?.kind, state?.waiting)));
  update(main, view ? VIEWS[view.kind](view, state) : [element("p.quiet", "Nothing to show yet.")]);
  if (!view) return;
  document.title = `${main.querySelector("h1").textContent} · gpuslice`;
  onArrival?.();
  onArrival = null;
}

function tab(label, current, waiting) {
  const view = label.toLowerCase();
  const count = view === "queue" && waiting > 0 && element("span.count", number(waiting));
  const made = link(view === "overview" ? {} : { view }, label, count);
  return keyed(view, having(made, { "aria-current": view === current && "page" }));
}

function drawStatus(state, view) {
  const problem = failure || state?.problem;
  const since = view && (state.staleSince || shown.heard);
  const lasting = (sign) => !problem && sign?.count > 0 && now() - sign.since > STALLED_SECONDS && sign;
  const [unanswered, overlooked] = [state?.unanswered, state?.overlooked].map(lasting);
  const isStalled = unanswered || overlooked;
  // A screen reader reads an alert again whenever it changes, so it is spared the ticking age.
  const ticking = (time) => having(element("span", age(time)), { "aria-live": "off" });
  const stall = (words, time) => element(
    "p.warn",
    element("b", words, ticking(time), ". "),
    "The allocator, watcher or binder may hang. Run: gpuslice doctor",
  );
  update(warnings, [
    problem && element("p.bad", since && element("b", "What you see is ", ticking(since), " old. "), problem),
    unanswered && stall(
      `The scheduler has not answered ${counted(unanswered.count, "pod")}, the oldest for `,
      unanswered.since,
    ),
    overlooked && !unanswered && stall("The scheduler has not bound a pod that has had room for ", overlooked.since),
    ...(state?.notes ?? []).map((text) => element("p", text)),
  ]);
  const [word, tone] =
    problem ? ["Out of date", "bad"] : isStalled ? ["Stalled", "warn"] : view ? ["Live", "good"] : ["Loading", ""];
  update(pulse, [new Text(word)]);
  pulse.className = tone;
}

function go(to, arrive, replace = false) {
  history.replaceState({ scrollY }, "");
  history[replace ? "replaceState" : "pushState"](null, "", to);
  show(arrive);
}

// One search is one step in the history, however many keys it takes.
function find(arrive) {
  go(address({ q: form.q.value.trim() }), arrive, "q" in here());
}

function show(arrive) {
  clearTimeout(typing);
  onArrival = arrive;
  if (form.q.value.trim() !== (here().q ?? "")) form.q.value = here().q ?? "";
  poll();
}

function startAt(top) {
  main.focus({ preventScroll: true });
  scrollTo(0, top);
}

document.addEventListener("click", (event) => {
  const anchor = event.target.closest("a");
  if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(anchor.href, anchor.dataset.stay ? null : () => startAt(0), anchor.search === location.search);
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === form.q || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  form.q.focus();
  form.q.select();
});
form.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(find, TYPING_MS, () => scrollTo(0, 0));
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  find(() => main.querySelector("a")?.focus());
});
addEventListener("popstate", ({ state }) => show(() => startAt(state?.scrollY ?? 0)));
document.addEventListener("visibilitychange", poll);
show(null);
