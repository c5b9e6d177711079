"use strict";
// The server writes each card, escaped. This script sends the files, sorts the cards and offers the downloads.

const AT_ONCE = 4;
const element = (id) => document.getElementById(id);
const entries = [];
let token = null;
let about = null;
let work = Promise.resolve();

async function call(path, options = {}) {
  const headers = { ...options.headers, ...(token ? { Authorization: `Bearer ${token}` } : {}) };
  for (;;) {
    const response = await fetch(path, { ...options, headers });
    if (response.status !== 429) return response;
    await new Promise((wake) => setTimeout(wake, 1000 * Number(response.headers.get("Retry-After") ?? 2)));
  }
}

function tell(problem) {
  element("problem").textContent = problem;
  element("problem").hidden = !problem;
}

async function start() {
  const response = await call("v1/about");
  element("unlock").hidden = response.ok;
  document.querySelector("main").hidden = !response.ok;
  tell(token && !response.ok ? "That is not this server's token." : "");
  if (!response.ok) return;
  about = await response.json();
  const missing = about.sources.filter((source) => source.error).map((source) => source.source);
  element("missing").textContent = `These detectors could not be loaded, so results are weaker: ${missing.join(", ")}.`;
  element("missing").hidden = missing.length === 0;
}

async function judge(entry, explain) {
  if (entry.file.size >= about.most_bytes) throw new Error(`it is over ${about.most_bytes / 1e6} MB`);
  const body = new FormData();
  body.append("file", entry.file);
  const response = await call(`review/cards?explain=${explain}`, { method: "POST", body });
  if (!response.ok) throw new Error((await response.json()).detail);
  [entry.card] = await response.json();
  show(entry);
}

async function listAsUnsent(entry, error) {
  if (entry.card) throw error;
  const body = JSON.stringify({ name: entry.file.name, cause: error.message });
  const response = await call("review/unsent", { method: "POST", body, headers: { "Content-Type": "application/json" } });
  if (!response.ok) throw error;
  entry.card = await response.json();
  show(entry);
}

function show(entry) {
  const wasOpen = entry.item?.querySelector("details").open ?? false;
  entry.item?.remove();
  const holder = document.createElement("template");
  holder.innerHTML = entry.card.html;
  entry.item = holder.content.firstElementChild;
  entry.item.querySelector("details").open = wasOpen || entries.length === 1;
  const sorted = byRisk();
  element("cards").insertBefore(entry.item, sorted[sorted.indexOf(entry) + 1]?.item ?? null);
  element("tally").textContent = tally();
  element("results").hidden = false;
}

function byRisk() {
  return entries.filter((entry) => entry.card).sort((a, b) => b.card.risk - a.card.risk);
}

function tally() {
  const counts = new Map();
  for (const { card } of byRisk()) counts.set(card.heading, (counts.get(card.heading) ?? 0) + 1);
  return [...counts].map(([heading, count]) => `${heading}: ${count}`).join(" · ");
}

async function each(batch, doing, explain) {
  const waiting = [...batch];
  const failures = [];
  let done = 0;
  const report = () => {
    Object.assign(element("progress"), { max: batch.length, value: done });
    element("doing").textContent = `${doing}: ${done} of ${batch.length}`;
  };
  const worker = async () => {
    for (let entry = waiting.shift(); entry; entry = waiting.shift()) {
      await judge(entry, explain)
        .catch((error) => listAsUnsent(entry, error))
        .catch((error) => failures.push(`${entry.file.name} (${error.message})`));
      done += 1;
      report();
    }
  };
  report();
  await Promise.all(Array.from({ length: AT_ONCE }, worker));
  if (failures.length) tell(`${element("problem").textContent} ${doing} failed for: ${failures.join(", ")}.`);
}

async function review(files) {
  const batch = files.map((file) => ({ file }));
  entries.push(...batch);
  document.body.classList.add("started");
  element("working").hidden = false;
  element("clear").disabled = true;
  await each(batch, "Checking", false);
  if (about.explains) {
    const suspect = batch.filter(({ card }) => ["likely_forged", "inconclusive"].includes(card?.status));
    await each(suspect, "Writing explanations", true);
  }
  element("working").hidden = true;
  element("clear").disabled = false;
}

function add(fileList) {
  const files = [...fileList];
  if (about && files.length) work = work.then(() => review(files));
}

function download(name, type, text) {
  const address = URL.createObjectURL(new Blob([text], { type }));
  Object.assign(document.createElement("a"), { href: address, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60000);
}

async function downloadReport() {
  const response = await call("review/report");
  if (!response.ok) throw new Error(response.statusText);
  const report = new DOMParser().parseFromString(await response.text(), "text/html");
  report.getElementById("tally").textContent = tally();
  report.getElementById("cards").innerHTML = byRisk().map(({ card }) => card.html).join("");
  download("report.html", "text/html", `<!doctype html>\n${report.documentElement.outerHTML}`);
}

element("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  token = element("token").value.trim();
  start().catch(() => tell("That is not this server's token."));
});
element("files").addEventListener("change", (event) => {
  add(event.target.files);
  event.target.value = "";
});
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    element("drop").classList.toggle("over", type === "dragover");
    if (type === "drop") add(event.dataTransfer.files);
  });
}
element("csv").addEventListener("click", () => {
  const lines = byRisk().map(({ card }) => card.csv);
  // With the byte order mark, Excel reads names in any script.
  download("verdicts.csv", "text/csv", `\ufeff${document.body.dataset.csvHeader}\r\n${lines.join("")}`);
});
element("report").addEventListener("click", () => downloadReport().catch(() => tell("The server did not answer.")));
element("clear").addEventListener("click", () => {
  entries.length = 0;
  element("cards").replaceChildren();
  element("results").hidden = true;
  document.body.classList.remove("started");
  tell("");
});
start().catch(() => tell("The server did not answer."));
