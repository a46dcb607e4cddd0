// Draws the report. Its strings only ever become text nodes, never markup.
"use strict";

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("data").textContent);
const { nodes, buffers, drawing } = report;
const numbers = new Map(nodes.map((node, number) => [node.name, number]));
const timed = nodes.some((node) => "time_us" in node);
const timeOf = (node) => node.time_us ?? 0;
const totalTime = nodes.reduce((sum, node) => sum + timeOf(node), 0);
const longest = nodes.reduce((most, node) => Math.max(most, timeOf(node)), 1e-9);
const layouts = [...Map.groupBy(nodes, (node) => node.layout)].sort((a, b) => b[1].length - a[1].length);
// Steps of the golden angle keep any number of hues apart.
const colours = new Map(layouts.map(([layout], n) => [layout, `hsl(${205 + n * 137.5} 65% 84%)`]));
const MARGIN = 16;
const LINE_LENGTH = 35;
let selected = null;
let matches = [];
let pickedLayout = null;
let scale = 1;

function maker(namespace) {
  return (tag, attributes = {}, ...children) => {
    const element = document.createElementNS(namespace, tag);
    for (const [name, value] of Object.entries(attributes)) {
      if (typeof value === "function") element.addEventListener(name, value);
      else element.setAttribute(name, value);
    }
    element.append(...children);
    return element;
  };
}
const html = maker(document.body.namespaceURI);
const svg = maker(byId("graph").namespaceURI);

function byteSize(count) {
  const [unit, size] = [["GB", 1e9], ["MB", 1e6], ["kB", 1e3]].find(([, n]) => count >= n) ?? [];
  return unit ? `${(count / size).toFixed(2)} ${unit}` : `${count} B`;
}
const duration = (us) => (us >= 1000 ? `${(us / 1000).toFixed(2)} ms` : `${us.toFixed(1)} µs`);
const share = (us) => `${((100 * us) / (totalTime || 1)).toFixed(1)}%`;
const shapeOf = (node) => node.shape.join("×") || "scalar";
const tail = (text, length) => (text.length > length ? `…${text.slice(1 - length)}` : text);
const facts = (pairs) => pairs.map(([k, v]) => html("div", {}, html("dt", {}, k), html("dd", {}, v)));
const link = (n) => html("button", { class: "link", click: () => select(n) }, nodes[n].name);
const liveAt = (buffer, number) => buffer.first <= number && number <= buffer.last;
const readers = (node) => nodes.filter((other) => other.after.includes(node.name)).map((other) => other.name);

function section(title, items, open = true) {
  const list = html("ul", {}, ...items.map((item) => html("li", {}, ...[item].flat())));
  const details = html("details", open ? { open: "" } : {}, html("summary", {}, title), list);
  return items.length ? [details] : [];
}

// The graph

function drawBox(number, attributes, fill, title, lines, ...more) {
  const [[x, y], [width, height]] = [drawing.centres[number], drawing.box];
  const box = svg(
    "g",
    { transform: `translate(${x - width / 2} ${y - height / 2})`, ...attributes },
    svg("title", {}, title),
    svg("rect", { class: "frame", width, height, rx: number < nodes.length ? 4 : 20, fill }),
    svg("text", { class: "name", x: 9, y: 17 }, tail(title, LINE_LENGTH)),
    svg("text", { x: 9, y: 33 }, tail(lines[0], LINE_LENGTH - (lines[1]?.length ?? 0) - 1)),
    svg("text", { x: width - 9, y: 33, "text-anchor": "end" }, lines[1] ?? ""),
    ...more,
  );
  return byId("graph").appendChild(box);
}

const edges = drawing.edges.map(([from, to, [start, ...curve]]) => {
  const path = svg("path", { class: "edge", d: `M${start} C${curve.join(" ")}` });
  return { from, to, path: byId("graph").appendChild(path) };
});
const boxes = nodes.map((node, number) => {
  const [width, height] = drawing.box;
  const bar = { class: "share", x: 3, y: height - 6, height: 3, width: ((width - 6) * timeOf(node)) / longest };
  const attributes = { class: node.reason ? "box node copy" : "box node", click: () => select(number, false) };
  const lines = [`${node.kind} ${shapeOf(node)}`, timed ? duration(node.time_us) : ""];
  return drawBox(number, attributes, colours.get(node.layout), node.name, lines, svg("rect", bar));
});
[...report.inputs, ...report.outputs].forEach((port, n) => {
  const role = n < report.inputs.length ? "input" : "output";
  drawBox(nodes.length + n, { class: "box" }, "white", port.name, [`${role} ${port.type}`]);
});

function zoom(wanted) {
  const [view, graph] = [byId("graph-view"), byId("graph")];
  const [width, height] = drawing.size.map((side) => side + 2 * MARGIN);
  const [halfWidth, halfHeight] = [view.clientWidth / 2, view.clientHeight / 2];
  const [x, y] = [view.scrollLeft + halfWidth, view.scrollTop + halfHeight].map((at) => at / scale);
  scale = Math.min(Math.max(wanted ?? Math.min((view.clientWidth - MARGIN) / width, 1), 0.02), 3);
  graph.setAttribute("viewBox", `${-MARGIN} ${-MARGIN} ${width} ${height}`);
  graph.setAttribute("width", width * scale);
  graph.setAttribute("height", height * scale);
  view.scrollTo(x * scale - halfWidth, y * scale - halfHeight);
}

// The table

const columns = [
  ["#", (node) => numbers.get(node.name)],
  ["Node", (node) => node.name],
  ["Kind", (node) => node.kind],
  ["Implementation", (node) => node.implementation],
  ["Shape", shapeOf],
  ["Layout", (node) => node.layout],
  ...(timed ? [["Time", timeOf, duration]] : []),
];
const rows = nodes.map((node, number) => {
  const cells = columns.map(([title, value, format = String]) => {
    const style = title === "Layout" ? { style: `background: ${colours.get(node.layout)}` } : {};
    return html("td", style, format(value(node)));
  });
  return html("tr", { click: () => select(number, false) }, ...cells);
});
const headers = columns.map(([title], column) => html("th", {}, html("button", { click: () => sortBy(column) }, title)));

function sortBy(column) {
  const [title, value] = columns[column];
  const before = headers[column].ariaSort;
  const descending = before ? before === "ascending" : title === "Time";
  for (const header of headers) header.ariaSort = null;
  headers[column].ariaSort = descending ? "descending" : "ascending";
  const keys = nodes.map(value);
  const order = [...keys.keys()].sort((a, b) => ((keys[a] > keys[b]) - (keys[a] < keys[b])) * (descending ? -1 : 1));
  byId("nodes").tBodies[0].replaceChildren(...order.map((number) => rows[number]));
}

// Times and the arena

function describeBuffer(buffer) {
  const fate = buffer.in_place ? "Written in place." : buffer.reason ? `Not in place: ${buffer.reason}.` : "";
  return `${byteSize(buffer.bytes)} at offset ${buffer.offset}, live from node ${buffer.first} to ${buffer.last}. ${fate}`;
}

function drawTimeline() {
  const chart = byId("timeline");
  const { width, height } = chart.getBoundingClientRect();
  const [left, top, bottom] = [70, timed ? height * 0.25 : 0, height - 16];
  const step = (width - left) / Math.max(nodes.length, 1);
  const x = (number) => left + number * step;
  const y = (offset) => bottom - ((bottom - top - 12) * offset) / Math.max(report.arena_bytes, 1);
  const label = (text, at) => svg("text", { x: left - 6, y: at + 4, "text-anchor": "end" }, text);
  const parts = [label(byteSize(report.arena_bytes), y(report.arena_bytes)), label("0", bottom)];
  if (timed) parts.push(label(duration(longest), 6));
  nodes.forEach((node, number) => {
    const tall = Math.max((top * timeOf(node)) / longest, 1);
    const bar = { class: "time", x: x(number), y: top - tall, width: step * 0.85, height: tall };
    const title = svg("title", {}, `${node.name}: ${duration(timeOf(node))}`);
    if (timed) parts.push(svg("rect", { ...bar, click: () => select(number) }, title));
    if (number % Math.ceil(nodes.length / 12) === 0) {
      parts.push(svg("text", { x: x(number + 0.5), y: height - 2, "text-anchor": "middle" }, String(number)));
    }
  });
  for (const buffer of buffers) {
    const area = {
      class: `buffer${buffer.in_place ? " in-place" : ""}${buffer.first === selected ? " selected" : ""}`,
      x: x(buffer.first),
      y: y(buffer.offset + buffer.bytes),
      width: (buffer.last - buffer.first + 1) * step,
      height: Math.max(y(0) - y(buffer.bytes), 1),
      fill: colours.get(nodes[buffer.first].layout),
      click: () => select(buffer.first),
    };
    parts.push(svg("rect", area, svg("title", {}, `${nodes[buffer.first].name}\n${describeBuffer(buffer)}`)));
  }
  const peak = y(report.peak_live_bytes);
  parts.push(svg("line", { class: "peak", x1: left, x2: width, y1: peak, y2: peak }));
  if (selected !== null) parts.push(svg("rect", { id: "cursor", x: x(selected), width: Math.max(step, 2), height: bottom }));
  chart.replaceChildren(...parts);
}

// The side panel

function overview() {
  const slowest = timed ? [...nodes.keys()].sort((a, b) => timeOf(nodes[b]) - timeOf(nodes[a])).slice(0, 8) : [];
  const copies = [...nodes.keys()].filter((number) => nodes[number].reason);
  const reasons = [...Map.groupBy(buffers.filter((buffer) => buffer.reason), (buffer) => buffer.reason)];
  return [
    html("h2", {}, "Overview"),
    html("small", {}, "Click a node for its sources, memory and kernels. ← and → step through the nodes."),
    html("p", {}, html("small", {}, "Of many edges into one node, those that others imply are not drawn.")),
    ...section("Slowest nodes", slowest.map((n) => [link(n), ` ${duration(nodes[n].time_us)}, ${share(nodes[n].time_us)}`])),
    ...section("Copies that remain", copies.length ? copies.map((n) => [link(n), `: ${nodes[n].reason}`]) : ["None"]),
    ...section("Buffers that are not written in place", reasons.map(([reason, all]) => `${reason} (${all.length})`)),
    ...section("Fallbacks", report.fallbacks ?? []),
  ];
}

function details(number) {
  const node = nodes[number];
  const live = buffers.filter((buffer) => liveAt(buffer, number));
  const links = (names) => names.map((name) => link(numbers.get(name)));
  // A long list starts folded, which keeps the kernel in sight.
  const counted = (title, items) => section(`${title} (${items.length})`, items, items.length <= 4);
  const pairs = [
    ["Kind", node.kind],
    ["Implementation", node.implementation],
    ["Result", `${node.precision} ${shapeOf(node)}`],
    ["Launch", `${node.launch}${node.chain ? ` (${node.chain})` : ""}${node.tuned ? ", tuned" : ""}`],
    ["Layout", node.layout],
    ...(timed ? [["Time", `${duration(node.time_us)}, ${share(node.time_us)} of all`]] : []),
    ...(node.reason ? [["Copies because", node.reason]] : []),
  ];
  return [
    html("button", { class: "link", click: () => select(null) }, "‹ Overview"),
    html("h2", {}, `${number}. ${node.name}`),
    html("dl", {}, ...facts(pairs)),
    ...section("Buffers that it starts", live.filter((buffer) => buffer.first === number).map(describeBuffer)),
    ...counted("Source nodes", node.original_names),
    ...counted("Reads from", links(node.after)),
    ...counted("Read by", links(readers(node))),
    ...node.kernels.flatMap((key) => [html("h3", {}, `Kernel ${key}`), html("pre", {}, report.sources[key])]),
  ];
}

function reveal() {
  const shown = byId("graph-view").hidden ? rows : boxes;
  shown[selected]?.scrollIntoView({ block: "center", inline: "center" });
}

function select(number, scroll = true) {
  selected = number;
  const node = nodes[number];
  const related = new Set(node ? [...node.after, ...readers(node)] : []);
  nodes.forEach((each, n) => {
    for (const element of [boxes[n], rows[n]]) element.classList.toggle("selected", n === number);
    boxes[n].classList.toggle("related", related.has(each.name));
  });
  for (const { from, to, path } of edges) path.classList.toggle("related", from === number || to === number);
  byId("details").replaceChildren(...(node ? details(number) : overview()));
  byId("details").scrollTop = 0;
  drawTimeline();
  if (scroll) reveal();
}

// Controls

function filter() {
  const text = byId("search").value.trim().toLowerCase();
  const fits = (node) =>
    (pickedLayout === null || node.layout === pickedLayout) &&
    [node.name, node.kind, node.implementation, node.layout, ...node.original_names].some((field) =>
      field.toLowerCase().includes(text),
    );
  const fitting = nodes.map(fits);
  matches = [...nodes.keys()].filter((number) => fitting[number]);
  fitting.forEach((fit, n) => [boxes[n], rows[n]].forEach((element) => element.classList.toggle("dim", !fit)));
  byId("found").textContent = text || pickedLayout !== null ? `${matches.length} of ${nodes.length}` : "";
}

function pickLayout(layout) {
  pickedLayout = layout === pickedLayout ? null : layout;
  layouts.forEach(([each], n) => (byId("legend").children[n].ariaPressed = each === pickedLayout));
  filter();
}

function showTable(wanted) {
  byId("table-view").hidden = byId("show-graph").ariaPressed = !wanted;
  byId("graph-view").hidden = byId("zoom").hidden = byId("show-table").ariaPressed = wanted;
  reveal();
}

function step(by) {
  const next = by > 0 ? matches.find((n) => n > (selected ?? -1)) : matches.findLast((n) => n < (selected ?? 0));
  if (matches.length) select(next ?? matches.at(by > 0 ? 0 : -1));
}

byId("show-graph").onclick = () => showTable(false);
byId("show-table").onclick = () => showTable(true);
byId("zoom-in").onclick = () => zoom(scale * 1.3);
byId("zoom-out").onclick = () => zoom(scale / 1.3);
byId("zoom-fit").onclick = () => zoom();
byId("search").oninput = filter;
byId("graph-view").onpointermove = (event) => {
  if (event.buttons === 1 && event.pointerType === "mouse") event.currentTarget.scrollBy(-event.movementX, -event.movementY);
};
byId("graph-view").onwheel = (event) => {
  if (!event.ctrlKey) return;
  event.preventDefault();
  zoom(scale * Math.exp(-event.deltaY / 400));
};
document.onkeydown = (event) => {
  const steps = event.target === byId("search") ? { Enter: event.shiftKey ? -1 : 1 } : { ArrowLeft: -1, ArrowRight: 1 };
  if (event.key === "Escape") select(null);
  if (event.key in steps && !event.altKey && !event.metaKey) {
    event.preventDefault();
    step(steps[event.key]);
  }
};
window.onresize = drawTimeline;

document.title = `${report.model} – clathe explain`;
byId("model").textContent = report.model;
byId("totals").append(
  ...facts([
    ["Nodes", String(nodes.length)],
    ["Launches", String(report.launches)],
    ["Copies", String(report.copies)],
    ["Arena", byteSize(report.arena_bytes)],
    ["Peak live", byteSize(report.peak_live_bytes)],
    ...(timed ? [["Kernel time", duration(totalTime)], ["Device", report.device]] : []),
  ]),
);
for (const [layout, users] of layouts) {
  const attributes = { style: `background: ${colours.get(layout)}`, title: "Show only this layout" };
  byId("legend").append(html("button", { ...attributes, click: () => pickLayout(layout) }, `${layout} (${users.length})`));
}
byId("nodes").tHead.append(html("tr", {}, ...headers));
sortBy(0);
filter();
select(null);
zoom();
zoom(Math.max(scale, 0.6));
byId("graph-view").scrollTop = 0;
boxes[0]?.scrollIntoView({ block: "nearest", inline: "center" });
