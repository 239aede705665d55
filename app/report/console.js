// A service sends each view filled in, and this keeps it fresh. A report holds every view, and this shows one.
const REFRESH_MS = 3000;
const PAGE_ROWS = 100;
const isLive = document.body.classList.contains("live");
const box = document.getElementById("q");
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const address = () => new URLSearchParams(isLive ? location.search : location.hash.slice(1));

// Changes only the nodes that differ, so that scrolling, focus and a selection stay as they are.
function patch(old, fresh) {
  if (old.dataset?.keep !== undefined || old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const {name, value} of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const key = node => node.id || node.nodeName;
  const spare = new Map([...old.childNodes].map(node => [key(node), []]));
  for (const node of old.childNodes) spare.get(key(node)).push(node);
  const children = [...fresh.childNodes].map(node => {
    const kept = spare.get(key(node))?.shift();
    if (kept) patch(kept, node);
    return kept ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  // Elements are never moved without need, since that would reset them. The white space between them is.
  let next = old.firstChild;
  for (const node of children) {
    while (next && next !== node && node.nodeType === Node.ELEMENT_NODE && next.nodeType === Node.TEXT_NODE) {
      const text = next;
      next = next.nextSibling;
      text.remove();
    }
    if (next === node) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
}

// Names the alarms that have come since the last look, in the header, where a screen reader also finds them.
const seen = new Set(all("#newest a").map(link => link.dataset.id));
function announce(page) {
  const fresh = all("#newest a", page).filter(link => !seen.has(link.dataset.id));
  if (!fresh.length) return;
  for (const link of fresh) seen.add(link.dataset.id);
  const news = document.getElementById("news");
  const close = Object.assign(document.createElement("button"), {textContent: "Dismiss"});
  close.onclick = () => news.replaceChildren();
  const named = fresh.slice(0, 3).flatMap(link => [" ", link.cloneNode(true)]);
  news.replaceChildren(fresh.length > 1 ? "New alarms:" : "New alarm:", ...named, fresh.length > 3 ? " and more" : "", close);
}

let asked = 0;
let timer;
async function refresh() {
  clearTimeout(timer);
  const turn = ++asked;
  let page = null;
  try {
    const url = location.origin + location.pathname + location.search; // without any password in the address
    const reply = await fetch(url, {signal: AbortSignal.timeout(10000)});
    if (reply.ok) page = new DOMParser().parseFromString(await reply.text(), "text/html");
  } catch {}
  if (turn !== asked) return;
  timer = setTimeout(refresh, REFRESH_MS);
  const answered = Boolean(page?.querySelector("main"));
  document.getElementById("lost").hidden = answered;
  document.title = answered ? page.title : "femtowatch does not answer";
  if (!answered) return;
  announce(page);
  for (const part of ["header", "main"]) patch(document.querySelector(part), page.querySelector(part));
}

// In capitals with no accents, as console.py folds each row's words.
const folded = text =>
  text.normalize("NFKD").replace(/\p{Mn}/gu, "").toUpperCase().replace(/[ØŁĐ]/g, at => "OLD"["ØŁĐ".indexOf(at)]);

function showTable(section, query) {
  const body = section.querySelector("tbody");
  body.first ??= [...body.rows];
  const sort = query.get("sort") ?? "";
  const way = sort.startsWith("-") ? "descending" : "ascending";
  let rows = body.first;
  for (const link of all("[data-sort]", section)) {
    const name = link.dataset.sort;
    link.hash = `sort=${sort === name ? "-" : ""}${name}`;
    link.parentNode.ariaSort = sort.replace("-", "") === name ? way : null;
    if (link.parentNode.ariaSort) rows = link.dataset[way].split(",").map(row => body.first[row]).filter(Boolean);
  }
  const state = query.get("state") ?? "";
  const words = folded(query.get("q") ?? "").split(/\s+/);
  rows = rows.filter(row => (!state || row.dataset.state === state) && words.every(word => row.dataset.words.includes(word)));
  const isWanted = row => row.querySelector("bdi")?.textContent === query.get("q");
  if (!sort) rows = [...rows.filter(isWanted), ...rows.filter(row => !isWanted(row))];
  const start = Number(query.get("start")) || 0;
  const end = Math.min(start + PAGE_ROWS, rows.length);
  const shown = new DocumentFragment();
  rows.forEach((row, at) => shown.appendChild(row).classList.toggle("later", at < start || at >= end));
  body.replaceChildren(shown);
  for (const link of all("[data-choice]", section)) link.ariaCurrent = link.dataset.choice === state ? "true" : null;
  const [count, back, on] = section.querySelector(".pager").children;
  const [first, last, total] = [start + 1, end, rows.length].map(number => number.toLocaleString("en"));
  count.textContent = rows.length ? `${first}–${last} of ${total}` : "None";
  Object.assign(back, {hidden: !start, hash: `start=${Math.max(start - PAGE_ROWS, 0)}`});
  Object.assign(on, {hidden: end >= rows.length, hash: `start=${end}`});
}

let cellPages;
async function unpackCellPages() {
  const bytes = Uint8Array.from(atob(document.getElementById("cell-pages").textContent), char => char.charCodeAt(0));
  return new Map(await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json());
}

async function show() {
  const query = address();
  const section = all("main > section").find(at => at.id === query.get("view")) ?? document.getElementById("overview");
  if (section.id === "cell") {
    cellPages ??= await unpackCellPages();
    section.innerHTML = cellPages.get(query.get("cell")) ?? "No report has named this cell."; // escaped by the templates
  }
  if (section.querySelector(".pager")) showTable(section, query);
  for (const other of all("main > section")) other.classList.toggle("shown", other === section);
  for (const link of all("nav a")) link.ariaCurrent = link.dataset.view === section.id ? "page" : null;
  if (document.activeElement !== box) box.value = query.get("q") ?? "";
}

// A search narrows the table in view. Anywhere else, it looks for cells.
function search(event) {
  event.preventDefault();
  const isTable = document.querySelector(".shown .pager");
  const query = isTable ? address() : new URLSearchParams({view: "cells"});
  query.delete("start");
  query.set("q", box.value);
  history[isTable ? "replaceState" : "pushState"](null, "", location.origin + location.pathname + (isLive ? "?" : "#") + query);
  if (!isLive) return show();
  clearTimeout(timer);
  asked++;
  timer = setTimeout(refresh, 150);
}

// In a report, sorting, paging and choosing a state keep the rest of the address.
function refine(event) {
  const link = event.target.closest("[data-sort], [data-choice], .pager a");
  if (!link) return;
  event.preventDefault();
  const query = address();
  query.delete("start");
  query.set("view", link.closest("section").id);
  for (const [name, value] of new URLSearchParams(link.hash.slice(1))) query.set(name, value);
  if (link.dataset.choice === "") query.delete("state");
  location.hash = query;
}

box.addEventListener("input", search);
box.form.addEventListener("submit", search);
if (isLive) {
  addEventListener("popstate", () => location.reload());
  timer = setTimeout(refresh, REFRESH_MS);
} else {
  document.addEventListener("click", refine);
  addEventListener("hashchange", () => show().then(() => scrollTo(0, 0)));
  for (const pager of all(".pager")) showTable(pager.closest("section"), new URLSearchParams());
  show();
}
