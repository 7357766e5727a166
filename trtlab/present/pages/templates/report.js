// Text from the run only ever goes in through textContent.
const { cases, order } = JSON.parse(document.getElementById("data").textContent);
const [panel, listing, detail] = ["panel", "listing", "detail"].map((id) => document.getElementById(id));
const rank = new Map(order.map((id, place) => [String(id), place]));
const PAGE = 300;

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function badge(status) {
  return document.querySelector(`template[data-badge="${status}"]`).content.cloneNode(true);
}

function appendCases(parent, ids) {
  for (const id of ids.slice(0, PAGE)) {
    const [status, title, message] = cases[id];
    const link = Object.assign(element("a", "trt-case-row"), { href: `#case-${id}`, title: message });
    link.append(badge(status), " ", element("span", "", title));
    parent.append(link);
  }
  if (ids.length > PAGE) {
    const more = element("button", "trt-link", `Show more (${ids.length - PAGE} left)`);
    more.onclick = () => (more.remove(), appendCases(parent, ids.slice(PAGE)));
    parent.append(more);
  }
}

function showCase() {
  panel.hidden = !location.hash.startsWith("#case-");
  if (panel.hidden) return;
  const id = location.hash.replace("#case-", "");
  if (!listing.querySelector(`a[href="${CSS.escape(location.hash)}"]`)) listing.replaceChildren();
  for (const row of listing.querySelectorAll("a")) row.toggleAttribute("aria-current", row.hash === location.hash);
  if (!Object.hasOwn(cases, id)) {
    detail.replaceChildren(element("div", "trt-message warning", `This report has no case ${id}.`));
    return;
  }
  // A model's node names the details that stand for it.
  const [status, title, message, figures, standIn] = cases[id];
  const full = document.getElementById(`detail-${standIn ?? id}`);
  const brief = element("div", "trt-case");
  brief.append(badge(status), ` ${title}`, element("div", "trt-message", message));
  brief.append(element("div", "trt-faint", figures.join(" · ")));
  const link = Object.assign(element("a", "", "Link to this case"), { href: `#case-${id}` });
  const around = standIn !== undefined && document.createElement("trt-neighbours");
  for (const part of [around, document.querySelector("trt-modules")].filter(Boolean)) part.dataset.open = title;
  const parts = [(!full || standIn) && brief, around, full?.content.cloneNode(true)].filter(Boolean);
  detail.replaceChildren(element("h3", "", standIn === undefined ? `Case ${id}` : `Node ${title}`), ...parts, link);
}

// A click on a line of the source dims the cells that hold none of its cases, and a second click lifts that.
function filterByLine(line) {
  const isLifted = line.getAttribute("aria-pressed") === "true";
  for (const other of document.querySelectorAll('.trt-line[aria-pressed="true"]')) other.removeAttribute("aria-pressed");
  const ids = isLifted ? [] : JSON.parse(document.getElementById("case-sets").textContent)[line.dataset.ran].map(String);
  const ran = new Set(ids);
  for (const cell of document.querySelectorAll(".trt-cell[data-cases]")) {
    cell.classList.toggle("trt-dimmed", !isLifted && !cell.dataset.cases.split(" ").some((id) => ran.has(id)));
  }
  if (!isLifted) line.setAttribute("aria-pressed", "true");
  const words = `Only the cells with cases that ran ${line.title.split(": ")[0]}. Click the line again to lift this.`;
  Object.assign(document.getElementById("line-filter"), { hidden: isLifted, textContent: words });
  return ids;
}

document.addEventListener("click", (event) => {
  const source = event.target.closest("[data-cases], [data-ran]");
  if (!source) return;
  const ids = source.dataset.ran ? filterByLine(source) : source.dataset.cases.split(" ").filter(Boolean);
  if (!ids.length) return;
  if (!source.hasAttribute("data-ranked")) ids.sort((a, b) => rank.get(a) - rank.get(b));
  const list = element("div", "trt-cases");
  appendCases(list, ids);
  listing.replaceChildren(element("b", "", source.title.split("\n")[0]), list);
  location.hash = `case-${event.target.closest("[data-opens-case]")?.dataset.opensCase ?? ids[0]}`;
  showCase();
});
document.addEventListener("trt-open", ({ detail: name }) => {
  location.hash = `case-${Object.keys(cases).find((id) => id.startsWith("node-") && cases[id][1] === name)}`;
});
document.getElementById("close").onclick = () => {
  panel.hidden = true;
  history.replaceState(null, "", location.pathname);
};
document.addEventListener("keydown", (event) => event.key === "Escape" && document.getElementById("close").click());
window.addEventListener("hashchange", showCase);
appendCases(document.getElementById("all"), order);
showCase();
