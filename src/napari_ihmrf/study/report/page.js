"use strict";

const PAGE = 40;
const BINS = 24;
const byId = (id) => document.getElementById(id);
const { figures, scans, people, variables, measures } = JSON.parse(byId("study").textContent);
const short = (value) => String(Number(value.toPrecision(4)));
let first = 0;
let picked = null;

// Children that are strings become text, so no name can become markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function chart(title, index) {
  const measured = scans.filter((scan) => scan.values[index] !== null);
  if (!measured.length) return [];
  const values = measured.map((scan) => scan.values[index]).sort((a, b) => a - b);
  const [low, high] = [values[0], values.at(-1)];
  const bins = Array.from({ length: BINS }, () => []);
  for (const scan of measured) {
    const place = high > low ? (scan.values[index] - low) / (high - low) : 0.5;
    bins[Math.min(Math.floor(place * BINS), BINS - 1)].push(scan);
  }
  const tallest = Math.max(...bins.map((bin) => bin.length));
  const median = (values[values.length >> 1] + values[(values.length - 1) >> 1]) / 2;
  return make(
    "figure",
    {},
    make("figcaption", {}, `${title} `, make("small", {}, `median ${short(median)}`)),
    make("div", { className: "bars" }, ...bins.map((bin) => bar(title, index, bin, tallest))),
    make("div", { className: "axis" }, ...[low, high].map((end) => make("small", {}, short(end)))),
  );
}

function bar(title, index, bin, tallest) {
  const button = make("button", { disabled: !bin.length });
  if (!bin.length) return button;
  const values = bin.map((scan) => scan.values[index]).sort((a, b) => a - b);
  const range = `${title} ${short(values[0])} to ${short(values.at(-1))}`;
  button.title = `${range}: ${bin.length}`;
  for (const status of ["ok", "flagged"]) {
    const count = bin.filter((scan) => scan.status === status).length;
    const style = `height: ${(100 * count) / tallest}%`;
    if (count) button.append(make("span", { className: status, style }));
  }
  button.onclick = () => listOnly(bin, range);
  return button;
}

function listOnly(some, description) {
  picked = new Set(some);
  byId("range").textContent = `${description} ✕`;
  show(0);
}

function card(scan) {
  const segments = scan.segments.map(([name, colour, ml]) => {
    const swatch = make("i", { style: `background: ${colour}` });
    return make("span", { className: "segment" }, swatch, `${name}: ${short(ml)} mL`);
  });
  const quality = figures
    .map((title, index) => [title, scan.values[index]])
    .slice(-3)
    .filter(([, value]) => value !== null)
    .map(([title, value]) => `${title} ${Number(value.toPrecision(2))}`);
  const alt = `The labels of ${scan.name} in three planes`;
  return make(
    "article",
    {},
    scan.picture ? make("img", { loading: "lazy", src: scan.picture, alt, tabIndex: 0 }) : "",
    make(
      "div",
      {},
      make("h3", {}, scan.name),
      make("p", {}, make("span", { className: `badge ${scan.status}` }, scan.status), ` ${scan.id}`),
      make("ul", {}, ...scan.notes.map((note) => make("li", {}, note))),
      make("p", {}, ...segments),
      make("small", {}, quality.join(" · ")),
      scan.command ? make("p", {}, make("code", { title: "Run this in the report's folder" }, scan.command)) : "",
    ),
  );
}

function listed() {
  const words = byId("search").value.trim().toLowerCase();
  const status = byId("status").value;
  const found = scans.filter(
    (scan) =>
      (!status || scan.status === status) &&
      (!picked || picked.has(scan)) &&
      [scan.name, scan.id, ...scan.notes].some((text) => text.toLowerCase().includes(words)),
  );
  if (!byId("order").value) return found;
  const [index, sign] = JSON.parse(byId("order").value);
  const key = (scan) => (scan.values[index] === null ? Number.MAX_VALUE : sign * scan.values[index]);
  return found.sort((a, b) => key(a) - key(b));
}

function show(start) {
  const found = listed();
  const page = found.slice(start, start + PAGE);
  first = start;
  byId("scans").replaceChildren(...page.map(card));
  byId("shown").textContent = page.length
    ? `${start + 1} to ${start + page.length} of ${found.length}`
    : "No scan matches";
  byId("previous").disabled = start === 0;
  byId("next").disabled = start + PAGE >= found.length;
  byId("range").hidden = !picked;
}

function turn(step) {
  show(first + step);
  byId("listing").scrollIntoView();
}

byId("charts").append(...figures.flatMap(chart));
figures.forEach((title, index) => {
  if (scans.every((scan) => scan.values[index] === null)) return;
  byId("order").append(
    make("option", { value: `[${index}, 1]` }, `${title}, lowest first`),
    make("option", { value: `[${index}, -1]` }, `${title}, highest first`),
  );
});
byId("search").oninput = byId("status").onchange = byId("order").onchange = () => show(0);
byId("previous").onclick = () => turn(-PAGE);
byId("next").onclick = () => turn(PAGE);
byId("range").onclick = () => {
  picked = null;
  show(0);
};
show(0);

{% include "plot.js" %}
