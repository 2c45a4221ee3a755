// Fetches panels, keeps them current, and adds the keys. It makes no markup of its own.
"use strict";

const POLL_MS = 1000;
// "5 min ago" and the findings that fall due change with the clock alone.
const STALE_MS = 30_000;
// A duration that is still counting up is fetched more often.
const COUNTING_MS = 2000;
// A panel rests for this many times as long as it took, so that a page cannot hog the collector.
const REST_FACTOR = 5;
const STEPS = "a[data-depth]";
const LIST_ROWS = "main :is(a.whole, .findings a)";

const root = document.documentElement;
const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

// It keeps the sign-in from other ports of this host. If it is refused, the cookie goes on working.
navigator.serviceWorker?.register("/sign-in.js").catch(() => {});

if (localStorage.theme) root.dataset.theme = localStorage.theme;
root.toggleAttribute("data-wide", localStorage.wide === "true");
// A page that came over plain HTTP from another host has no clipboard.
root.toggleAttribute("data-no-clipboard", !navigator.clipboard);

// Panels

let revision;
const shown = new WeakMap();

async function fetchPanel(source) {
  const url = new URL(source, location);
  // A chart's days begin at the reader's midnight.
  url.searchParams.set("minutes_east", -new Date().getTimezoneOffset());
  const response = await fetch(url);
  const text = await response.text();
  const isMarkup = response.headers.get("content-type")?.startsWith("text/html");
  const holder = document.createElement("template");
  if (isMarkup) holder.innerHTML = text;
  if (!response.ok) throw new Error(holder.content.querySelector(".problem")?.textContent ?? text);
  return holder;
}

function problem(message) {
  const holder = document.createElement("template");
  const properties = { className: "problem", role: "alert", textContent: message };
  holder.content.append(Object.assign(document.createElement("pre"), properties));
  return holder;
}

async function load(panel) {
  const { source } = panel.dataset;
  let holder;
  try {
    holder = await fetchPanel(source);
  } catch (error) {
    // What a live panel last showed is worth more than the news that the collector is away.
    if (error instanceof TypeError && "live" in panel.dataset && !panel.ariaBusy) return;
    holder = problem(error.message);
  }
  if (source === panel.dataset.source) show(panel, holder);
}

function show(panel, holder) {
  panel.ariaBusy = null;
  if (holder.innerHTML === shown.get(panel)) return;
  shown.set(panel, holder.innerHTML);
  const focused = panel.contains(document.activeElement) && document.activeElement.href;
  const scrolled = panel.querySelector(".scroll")?.scrollTop;
  showLocalTimes(holder.content);
  panel.replaceChildren(holder.content);
  panel.querySelector(".scroll")?.scrollTo({ top: scrolled });
  [...panel.querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
  markChosenStep();
  watchBlocks(panel);
  unpackRows();
}

async function keepCurrent(panel) {
  let [seen, loaded] = [revision, panel.ariaBusy ? -Infinity : performance.now()];
  for (;;) {
    const began = performance.now();
    const patience = panel.querySelector(".counting") ? COUNTING_MS : STALE_MS;
    const isDue = seen !== revision || began - loaded > patience;
    const isBeingRead = !getSelection().isCollapsed && getSelection().containsNode(panel, true);
    if (panel.ariaBusy || (isDue && !document.hidden && !isBeingRead)) {
      [seen, loaded] = [revision, began];
      await load(panel);
    }
    await sleep(POLL_MS / 4 + REST_FACTOR * (performance.now() - began));
  }
}

async function watchRevision() {
  for (const status = one("#connection"); ; await sleep(POLL_MS)) {
    if (document.hidden) continue;
    const response = await fetch("/revision").catch(() => null);
    const latest = response?.ok ? await response.json().catch(() => null) : null;
    const [tone, label] = connection(latest);
    if (status.className !== tone) Object.assign(status, { className: tone, textContent: label });
    if (latest && latest.revision !== revision && one("#welcome")) return location.reload();
    revision = latest?.revision ?? revision;
  }
}

function connection(latest) {
  if (!latest) return ["bad", "Not connected"];
  return latest.is_stale ? ["odd", "Stale: cannot read the shared store"] : ["good", "Live"];
}

function loadFolded(details) {
  const panel = details.querySelector(":scope > [data-folded]");
  if (!panel || panel.dataset.source) return;
  panel.dataset.source = panel.dataset.folded;
  panel.ariaBusy = "true";
  load(panel);
}

// The steps of a tree

function markChosenStep() {
  const query = one("#step [data-source]")?.dataset.source.split("?")[1];
  if (!query) return;
  all(".chosen").forEach((step) => step.classList.remove("chosen"));
  const step = one(`${STEPS}[href="?${CSS.escape(query)}"]`);
  step?.classList.add("chosen");
  return step;
}

// A long timeline's later rows come unparsed, so that its first ones can be used at once.
async function unpackRows() {
  for (const packed of all(".block noscript")) {
    await sleep(0);
    const block = packed.parentElement;
    if (!block?.isConnected) return;
    block.innerHTML = packed.innerHTML;
    blocksInSight.observe(block);
    if (!one(".chosen")) markChosenStep()?.scrollIntoView({ block: "center" });
  }
}

// Each brief takes the reading of a body, so a block's are fetched only when it comes into sight.
const blocksInSight = new IntersectionObserver(async (entries) => {
  for (const { target: block } of entries.filter((entry) => entry.isIntersecting)) {
    blocksInSight.unobserve(block);
    const holder = await fetchPanel(block.dataset.briefs).catch(() => null);
    const briefs = [...(holder?.content.children ?? [])];
    block.querySelectorAll(".brief").forEach((empty, row) => empty.replaceWith(briefs[row] ?? empty));
  }
});

function watchBlocks(within) {
  for (const block of within.querySelectorAll("[data-briefs]:not(:has(noscript))")) blocksInSight.observe(block);
}

function choose(step) {
  const [panel, url] = [one("#step [data-source]"), new URL(step.href)];
  panel.dataset.source = `/panels/step${url.search}`;
  one("#step").toggleAttribute("data-raised", true);
  load(panel).then(() => one("#step").scrollTo(0, 0));
  all(".chosen").forEach((other) => other.classList.remove("chosen"));
  step.classList.add("chosen");
  for (const [name, value] of new URLSearchParams(location.search)) {
    if (name !== "turn" && name !== "span") url.searchParams.set(name, value);
  }
  history.replaceState(null, "", url);
}

function fold(row, isOpen) {
  if (!row.ariaExpanded) return;
  row.ariaExpanded = String(isOpen);
  let foldedAt = Infinity;
  for (const other of all(STEPS)) {
    const depth = Number(other.dataset.depth);
    other.hidden = depth > foldedAt;
    if (!other.hidden) foldedAt = other.ariaExpanded === "false" ? depth : Infinity;
  }
}

function move(from, by) {
  const steps = all(`${STEPS}:not([hidden])`);
  const next = steps[steps.indexOf(from) + by];
  if (!next) return;
  next.focus({ preventScroll: true });
  next.scrollIntoView({ block: "nearest" });
  choose(next);
}

// Lists

function moveInList(from, by) {
  const rows = all(LIST_ROWS);
  const next = rows[from ? rows.indexOf(from) + by : 0];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "nearest" });
}

// Events

function switchTheme() {
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  localStorage.theme = root.dataset.theme = (root.dataset.theme ?? usual) === "dark" ? "light" : "dark";
}

async function copy(button) {
  await navigator.clipboard.writeText(button.dataset.copy);
  button.textContent = "Copied";
  await sleep(POLL_MS);
  button.textContent = "Copy";
}

function insert(text) {
  const editor = one("#editor");
  editor.setRangeText(text, editor.selectionStart, editor.selectionEnd, "end");
  editor.focus();
}

addEventListener("click", (event) => {
  const hit = (selector) => event.target.closest(selector);
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (hit("#theme")) switchTheme();
  if (hit("#widen")) localStorage.wide = root.toggleAttribute("data-wide");
  if (hit("#lower")) one("#step").removeAttribute("data-raised");
  if (hit("[data-copy]")) copy(hit("[data-copy]"));
  if (hit("[data-insert]")) insert(hit("[data-insert]").dataset.insert);
  const step = hit(STEPS);
  if (!step || !one("#step")) return;
  event.preventDefault();
  if (hit("i") && step.ariaExpanded) return fold(step, step.ariaExpanded === "false");
  choose(step);
  const isByKeyboard = event.detail === 0;
  if (isByKeyboard) one("#step").focus({ preventScroll: true });
});

addEventListener("toggle", ({ target }) => loadFolded(target), { capture: true });

addEventListener("keydown", (event) => {
  const { key, target } = event;
  const isCommand = event.ctrlKey || event.metaKey;
  if (key === "Enter" && isCommand && target.id === "editor") target.form.requestSubmit();
  if (isCommand || event.altKey || target.matches("input, select, textarea")) return;
  const step = target === document.body ? one(".chosen") : target.closest(STEPS);
  const stepKeys = step && {
    ArrowDown: () => move(step, 1),
    ArrowUp: () => move(step, -1),
    ArrowLeft: () => fold(step, false),
    ArrowRight: () => fold(step, true),
  };
  const row = target.closest(LIST_ROWS);
  const listKeys = (row || (target === document.body && one(LIST_ROWS))) && {
    ArrowDown: () => moveInList(row, 1),
    ArrowUp: () => moveInList(row, -1),
  };
  const pageKeys = { "/": () => one("#search").focus(), Escape: () => one(".chosen")?.focus() };
  const action = { ...pageKeys, ...listKeys, ...stepKeys }[key];
  if (!action) return;
  event.preventDefault();
  action();
});

addEventListener("DOMContentLoaded", () => {
  revision = document.body.dataset.revision;
  for (const panel of all("[data-source]")) {
    if (!panel.ariaBusy) shown.set(panel, panel.innerHTML);
    ("live" in panel.dataset ? keepCurrent : load)(panel);
  }
  showLocalTimes(document);
  markChosenStep()?.scrollIntoView({ block: "nearest" });
  watchBlocks(document);
  unpackRows();
  if (revision) watchRevision();
});
