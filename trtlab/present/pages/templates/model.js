// A model's picture, the same in the lab and in a report. dagre comes before this.
//
// <trt-modules data-graph data-open>  the modules as an icicle, its repeated layers, and its nodes
// <trt-neighbours data-open>          the nodes around one, from the graph of the <trt-modules> on its page
//
// A click on a node raises the event trt-open. Text from the model only ever goes in as text.

const LEVELS = 3;
const MOST_LISTED = 120;
const MOST_OPS = 22;
const MOST_NEIGHBOURS = 14;
const MEASURES = ["status", "error", "headroom"];

const MODEL_STYLE = `
  :host { display: block; }
  button { font: inherit; color: inherit; cursor: pointer; }
  .bar { display: flex; flex-wrap: wrap; gap: 2px 14px; justify-content: space-between; margin: 4px 0; }
  .bar button { padding: 0 5px; border: 0; border-radius: 3px; background: none; color: var(--accent); }
  .bar button[aria-pressed="true"], .bar button:disabled { background: var(--shade); color: var(--ink); font-weight: 600; }
  .row { display: flex; gap: 1px; }
  .branch { flex: var(--share) 1 0; min-width: 0; container-type: inline-size; }
  @container (width < 30px) { .branch > .cell:not([data-fails]) { font-size: 0; } }
  .top > .branch { min-width: min(14px, 100% / var(--count)); }
  .cell { display: block; box-sizing: border-box; width: 100%; height: 24px; margin-bottom: 1px; padding: 0; overflow: hidden; border: 0;
    border-radius: 2px; box-shadow: inset 0 0 0 1px #8884; font-size: 11px; text-overflow: ellipsis; white-space: nowrap; }
  .cell:hover, .cell[aria-current] { outline: 2px solid var(--ink); outline-offset: -2px; }
  .nodes { display: flex; flex-wrap: wrap; gap: 1px 2px; max-height: 130px; margin-top: 4px; overflow: auto; }
  .nodes .cell { width: auto; max-width: 100%; height: 20px; padding: 0 6px; }
  .faint { color: var(--faint); font-size: 12px; }
  .key { display: inline-block; min-width: 13px; margin: 0 3px 0 8px; border-radius: 2px; box-shadow: inset 0 0 0 1px #8884; text-align: center; }
  .layers { margin-top: 8px; overflow: auto; }
  table { border-spacing: 1px; }
  caption { font-weight: 600; text-align: left; white-space: nowrap; }
  th { padding: 0 3px; font-size: 11px; font-weight: normal; text-align: right; white-space: nowrap; }
  thead th { vertical-align: bottom; }
  thead span { display: inline-block; writing-mode: vertical-rl; transform: rotate(180deg); }
  td { padding: 0; }
  td .cell { width: 22px; height: 15px; margin: 0; font-size: 9px; }
  svg { display: block; max-width: 100%; height: auto; margin: 4px auto; font-size: 11px; }
  svg path { fill: none; stroke: var(--faint); }
  svg marker path { fill: var(--faint); stroke: none; }
  svg text { text-anchor: middle; dominant-baseline: central; }
  svg .edge { fill: var(--ink); font-size: 10px; paint-order: stroke; stroke: var(--paper); stroke-width: 4px; }
  svg rect { stroke: #8888; }
  svg [role="button"] { cursor: pointer; }
  svg [aria-current] rect { stroke: var(--ink); stroke-width: 2.5px; }
`;

function make(tag, attributes = {}, ...children) {
  const isDrawn = ["svg", "g", "rect", "path", "text", "marker", "title"].includes(tag);
  const made = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made[name] = value;
    else if (value !== false) made.setAttribute(name, value);
  }
  made.append(...children.flat().filter((child) => child !== null));
  return made;
}

function newModule(name, parent) {
  return { name, parent, path: parent?.parent ? `${parent.path}.${name}` : name, children: new Map(), own: [], all: [] };
}

// The rows are those that present/maps/model_picture.py writes.
async function readGraph(packed) {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  const data = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  const top = newModule("model", null);
  const nodes = data.nodes.map(([name, op, module, status, error, headroom, reads, errorWords, onlyMoves]) => ({
    name, op, module, status, error, headroom, reads, errorWords, onlyMoves, readers: [],
  }));
  const inputs = new Map();
  const inputCalled = (name) => inputs.get(name) ?? inputs.set(name, { name, op: "input", reads: [] }).get(name);
  const sourceOf = (source) => (typeof source === "number" ? nodes[source] : inputCalled(source));
  for (const node of nodes) {
    node.reads = node.reads.map(([source, label]) => ({ from: sourceOf(source), to: node, label }));
    for (const edge of node.reads) edge.from.readers?.push(edge);
    let module = top;
    for (const name of data.modules[node.module]) {
      module.all.push(node);
      if (!module.children.has(name)) module.children.set(name, newModule(name, module));
      module = module.children.get(name);
    }
    module.all.push(node);
    module.own.push(node);
    node.module = module;
  }
  return { ...data, nodes, top, named: new Map(nodes.map((node) => [node.name, node])) };
}

const fails = (graph, node) => graph.statuses[node.status].fails;

// Statuses are ranked worst first, and colour steps mildest first.
function worstOf(nodes, measure) {
  const badness = (node) => (measure === "status" ? -node.status : (node[measure] ?? -1));
  return nodes.reduce((worst, node) => (badness(node) > badness(worst) ? node : worst));
}

function lookOf(graph, node, measure) {
  if (measure === "status") return graph.statuses[node.status];
  return graph.steps[node[measure]] ?? graph.unmeasured;
}

function inWords(graph, node) {
  return `${node.name} (${node.op}): ${graph.statuses[node.status].words}${node.errorWords ? `, error ${node.errorWords}` : ""}`;
}

// Numbered siblings, such as layer.0 and layer.1, at or below a module. The largest come first.
function familiesIn(module) {
  const families = Map.groupBy(module.children.values(), (child) => child.name.match(/^(.*?)[._]?\d+$/)?.[1]);
  const own = [...families].filter(([stem, members]) => stem !== undefined && members.length > 1).map(([, members]) => members);
  const inner = [...module.children.values()].filter((child) => !own.flat().includes(child)).flatMap(familiesIn);
  const size = (members) => members.reduce((sum, member) => sum + member.all.length, 0);
  return [...own, ...inner].sort((first, second) => size(second) - size(first));
}

class ModelPart extends HTMLElement {
  static observedAttributes = ["data-graph", "data-open"];

  constructor() {
    super();
    this.attachShadow({ mode: "open" });
  }

  show(...parts) {
    const focused = this.shadowRoot.activeElement?.getAttribute("data-key");
    this.shadowRoot.replaceChildren(make("style", {}, MODEL_STYLE), ...parts.flat().filter(Boolean));
    if (focused) (this.shadowRoot.querySelector(`[data-key="${CSS.escape(focused)}"]:not(:disabled)`) ?? this.shadowRoot.querySelector(".cell"))?.focus();
  }

  open(node) {
    this.dispatchEvent(new CustomEvent("trt-open", { bubbles: true, composed: true, detail: node.name }));
  }
}

class Modules extends ModelPart {
  async attributeChangedCallback(name, before, now) {
    if (before === now) return;
    if (name === "data-graph") {
      this.loading = readGraph(now);
      this.graph = await this.loading;
      this.module = this.graph.top;
      this.measure = this.graph.measure;
    }
    if (this.graph) this.draw();
  }

  turnTo(change) {
    Object.assign(this, change);
    this.draw();
  }

  cell(key, nodes, text, title, onclick) {
    const worst = worstOf(nodes, this.measure);
    const { colour, ink } = lookOf(this.graph, worst, this.measure);
    const failing = nodes.filter((node) => fails(this.graph, node)).length;
    const words = [title, failing && nodes.length > 1 ? `${failing} of its nodes fail` : "", inWords(this.graph, worst)];
    const isOpen = nodes.some((node) => node.name === this.dataset.open);
    const attributes = { class: "cell", "data-key": key, "data-fails": failing > 0, "aria-current": isOpen, onclick };
    const label = `${failing ? "● " : ""}${text}`.trim();
    return make("button", { ...attributes, style: `background:${colour};color:${ink}`, title: words.filter(Boolean).join("\n") }, label);
  }

  icicle(module, levels) {
    const branches = [...module.children.values()].map((child) => {
      const title = `${child.path}: ${child.all.length} nodes`;
      const cell = this.cell(child.path, child.all, child.name, title, () => this.turnTo({ module: child }));
      // By the root of its size, so that a small module can be seen beside a large one.
      return make("div", { class: "branch", style: `--share:${Math.sqrt(child.all.length)}` }, cell, levels > 1 ? this.icicle(child, levels - 1) : null);
    });
    return make("div", { class: levels === LEVELS ? "row top" : "row", style: `--count:${branches.length}` }, branches);
  }

  bar() {
    const trail = [];
    for (let module = this.module; module; module = module.parent) {
      const attributes = { "data-key": `up ${module.path}`, disabled: module === this.module, onclick: () => this.turnTo({ module }) };
      trail.unshift(module.parent ? "›" : null, make("button", attributes, module.name));
    }
    const measures = MEASURES.map((measure) =>
      make("button", { "data-key": measure, "aria-pressed": String(measure === this.measure), onclick: () => this.turnTo({ measure }) }, measure),
    );
    return make("div", { class: "bar" }, make("nav", { "aria-label": "Modules" }, trail), make("div", {}, "Colour by the worst ", measures));
  }

  nodeList() {
    const { graph, module } = this;
    const failing = module.all.filter((node) => fails(graph, node));
    const nodes = [...new Set([...failing, ...(module.parent || !module.children.size ? module.own : [])])];
    const cells = nodes.slice(0, MOST_LISTED + failing.length).map((node) =>
      this.cell(`node ${node.name}`, [node], node.name.split("/").slice(node.module === module ? -1 : -2).join("/"), "", () => this.open(node)),
    );
    const rest = nodes.length - cells.length;
    return make("div", { class: "nodes" }, cells, rest ? make("span", { class: "faint" }, `and ${rest} more that don't fail`) : null);
  }

  layers(members) {
    const counts = Map.groupBy(members.flatMap((member) => member.all), (node) => node.op);
    const weight = (nodes) => (nodes.some((node) => fails(this.graph, node)) ? Infinity : nodes.filter((node) => !node.onlyMoves && node.error !== null).length);
    const chosen = [...counts].sort(([, first], [, second]) => weight(second) - weight(first) || 0).slice(0, MOST_OPS);
    const ops = [...counts.keys()].filter((op) => chosen.some(([own]) => own === op));
    const rows = members.map((member) => {
      const byOp = Map.groupBy(member.all, (node) => node.op);
      const cells = ops.map((op) => {
        const nodes = byOp.get(op);
        const first = nodes && (nodes.find((node) => fails(this.graph, node)) ?? worstOf(nodes, this.measure));
        return make("td", {}, nodes ? this.cell(`${member.path} ${op}`, nodes, "", `${op} in ${member.path}`, () => this.open(first)) : null);
      });
      return make("tr", {}, make("th", { scope: "row" }, member.name), cells);
    });
    const head = make("tr", {}, make("td"), ops.map((op) => make("th", { scope: "col" }, make("span", {}, op))));
    const caption = make("caption", {}, `Repeated layers of ${members[0].parent.path}`);
    return make("div", { class: "layers" }, make("table", {}, caption, make("thead", {}, head), make("tbody", {}, rows)));
  }

  legend() {
    const { graph, measure } = this;
    const present = new Set(graph.nodes.map((node) => node.status));
    const looks = measure === "status" ? graph.statuses.filter((_, status) => present.has(status)) : graph.legends[measure];
    const keys = looks.map(({ colour, words }) => [make("span", { class: "key", style: `background:${colour}` }, "\u00a0"), words]);
    return make("div", { class: "faint" }, "● holds a failure.", keys.flat());
  }

  draw() {
    const families = familiesIn(this.module).slice(0, 2).map((members) => this.layers(members));
    this.show(this.bar(), this.icicle(this.module, LEVELS), this.legend(), this.nodeList(), families);
  }
}

// The node, those that it reads and that read it, and then more of what leads to it.
function neighbourhood(centre) {
  const nodes = new Set([centre]);
  const add = (found) => found.forEach((node) => nodes.size < MOST_NEIGHBOURS && nodes.add(node));
  const before = centre.reads.map((edge) => edge.from);
  add(before.slice(0, 6));
  add(centre.readers.map((edge) => edge.to).slice(0, 3));
  add(before.flatMap((node) => node.reads.slice(0, 2).map((edge) => edge.from)).slice(0, 4));
  return [...nodes];
}

class Neighbours extends ModelPart {
  connectedCallback() {
    this.draw();
  }

  attributeChangedCallback() {
    if (this.isConnected) this.draw();
  }

  async draw() {
    await null; // the modules may come later in the same frame
    const graph = await this.closest(".trt")?.querySelector("trt-modules")?.loading;
    const centre = graph?.named.get(this.dataset.open);
    if (!centre) return this.show();
    const nodes = neighbourhood(centre);
    const layout = new dagre.graphlib.Graph().setGraph({ ranksep: 14, nodesep: 12, edgesep: 10, marginx: 4, marginy: 4 });
    const shortName = (node) => node.name.split("/").at(-1).slice(-24);
    nodes.forEach((node, place) => layout.setNode(String(place), { node, width: 16 + 6.5 * Math.max(node.op.length + 2, shortName(node).length), height: 32 }));
    for (const { from, to, label } of nodes.flatMap((node) => node.reads).filter((edge) => nodes.includes(edge.from))) {
      const lines = [label, from.errorWords ? `error ${from.errorWords}` : ""].filter(Boolean);
      const size = { width: 5.4 * Math.max(0, ...lines.map((line) => line.length)), height: 12 * lines.length };
      layout.setEdge(String(nodes.indexOf(from)), String(nodes.indexOf(to)), { lines, labelpos: "c", ...size });
    }
    dagre.layout(layout);
    const { width, height } = layout.graph();
    const arrow = make("marker", { id: "arrow", viewBox: "0 0 6 6", refX: 6, refY: 3, markerWidth: 7, markerHeight: 7, orient: "auto" }, make("path", { d: "M0 0L6 3L0 6z" }));
    const edges = layout.edges().map((edge) => layout.edge(edge));
    const lines = edges.map(({ points }) => make("path", { d: `M${points.map(({ x, y }) => `${x} ${y}`).join("L")}`, "marker-end": "url(#arrow)" }));
    const labels = edges.flatMap(({ lines, x, y }) => lines.map((line, row) => make("text", { class: "edge", x, y: y + 12 * row - 6 * (lines.length - 1) }, line)));
    const boxes = layout.nodes().map((place) => this.box(graph, layout.node(place), shortName, centre));
    this.show(make("svg", { viewBox: `0 0 ${width} ${height}`, width, role: "group", "aria-label": `Around ${centre.name}` }, arrow, lines, labels, boxes));
  }

  box(graph, { node, x, y, width, height }, shortName, centre) {
    const isNode = "status" in node;
    const { colour, ink } = isNode ? lookOf(graph, node, "status") : { colour: "var(--shade)", ink: "var(--ink)" };
    const onkeydown = (event) => event.key === "Enter" && this.open(node);
    const acts = isNode ? { role: "button", tabindex: 0, "data-key": node.name, onclick: () => this.open(node), onkeydown } : {};
    return make(
      "g",
      { ...acts, "aria-current": node === centre },
      make("title", {}, isNode ? inWords(graph, node) : node.name),
      make("rect", { x: x - width / 2, y: y - height / 2, width, height, rx: 4, style: `fill:${colour}` }),
      make("text", { x, y: y - 6, style: `fill:${ink};font-weight:600` }, `${isNode && fails(graph, node) ? "● " : ""}${node.op}`),
      make("text", { x, y: y + 7, style: `fill:${ink};font-size:10px` }, shortName(node)),
    );
  }
}

if (!customElements.get("trt-modules")) {
  customElements.define("trt-modules", Modules);
  customElements.define("trt-neighbours", Neighbours);
}
