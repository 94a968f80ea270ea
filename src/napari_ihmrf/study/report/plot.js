// Any measure against any column of the input, with each person's visits joined by a line.

const FRAME = { left: 70, right: 880, top: 12, bottom: 330 };
const MOST_LABELS = 12;
const NUMBER = /^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i;
const DATE = /^\d{4}-\d\d-\d\d([T ][\d:.]+(Z|[+-][\d:]+)?)?$/;
const MISSING = /^(n\/?a|nan|null|none|[-.?])$/i;
const naturally = new Intl.Collator("en", { numeric: true }).compare;
const across = [...variables, ...measures];

function draw(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// An axis has `place`, which gives a value's position from 0 to 1 or NaN, and labelled `ticks`.
function numericAxis(values, toNumber, label, unit = 1) {
  const numbers = values.map(toNumber).filter(Number.isFinite).sort((a, b) => a - b);
  const margin = 0.05 * (numbers.at(-1) - numbers[0]) || unit;
  const [low, high] = [numbers[0] - margin, numbers.at(-1) + margin];
  const power = unit * 10 ** Math.floor(Math.log10((high - low) / unit / 4));
  const step = power * [5, 2, 1].find((factor) => factor === 1 || (high - low) / (factor * power) >= 4);
  const ticks = [];
  for (let n = Math.ceil(low / step); n * step <= high && ticks.length < MOST_LABELS; n++) {
    ticks.push([(n * step - low) / (high - low), label(n * step)]);
  }
  return { place: (value) => (toNumber(value) - low) / (high - low), ticks };
}

function categoricalAxis(values) {
  const names = [...new Set(values)].sort(naturally);
  const places = new Map(names.map((name, index) => [name, (index + 0.5) / names.length]));
  const every = Math.ceil(names.length / MOST_LABELS);
  const room = Math.floor(120 / Math.min(names.length, MOST_LABELS));
  const ticks = [...places]
    .filter((_, index) => index % every === 0)
    .map(([name, place]) => [place, name.length > room ? `${name.slice(0, room - 1)}…` : name]);
  return { place: (value) => places.get(value), ticks, spread: 0.3 / names.length };
}

function axisFor(values) {
  const known = values.map(String).filter((text) => !MISSING.test(text));
  // A few words among numbers, such as "89+" among ages, are left out of the plot.
  const areMost = (pattern) => known.filter((text) => pattern.test(text)).length > 0.8 * known.length;
  if (areMost(NUMBER)) {
    const toNumber = (value) => (NUMBER.test(value) ? Number(String(value).replace(",", ".")) : NaN);
    return numericAxis(values, toNumber, (tick) => String(Number(tick.toPrecision(8))));
  }
  if (!areMost(DATE)) return categoricalAxis(values);
  const toTime = (value) => (DATE.test(value) ? Date.parse(value) : NaN);
  return numericAxis(values, toTime, (tick) => new Date(tick).toISOString().slice(0, 10), 864e5);
}

function plot() {
  const [yName, ys] = measures[byId("measure").selectedIndex];
  const [xName, xs] = across[byId("variable").selectedIndex];
  const rows = [...scans.keys()].filter((row) => xs[row] !== null && ys[row] !== null);
  const [xAxis, yAxis] = [xs, ys].map((column) => axisFor(rows.map((row) => column[row])));
  const x = (place) => FRAME.left + place * (FRAME.right - FRAME.left);
  const y = (place) => FRAME.bottom + place * (FRAME.top - FRAME.bottom);

  const visitsOf = new Map(rows.map((row) => [people[row], []]));
  for (const row of rows) visitsOf.get(people[row]).push(row);
  const paths = [...visitsOf.values()].map((visits, person) => {
    // Within a category, people are set side by side so that they do not hide each other.
    const offset = (xAxis.spread ?? 0) * (((0.5 + person * 0.618) % 1) - 0.5);
    return visits
      .map((row) => ({ row, cx: x(xAxis.place(xs[row]) + offset), cy: y(yAxis.place(ys[row])) }))
      .filter(({ cx }) => Number.isFinite(cx))
      .sort((a, b) => a.cx - b.cx);
  });
  const points = paths.flat();
  const marks = draw("g", {});
  for (const path of paths.filter((each) => each.length > 1)) {
    marks.append(draw("polyline", { points: path.map(({ cx, cy }) => `${cx},${cy}`).join(" ") }));
  }
  for (const { row, cx, cy } of points) {
    const scan = scans[row];
    const title = draw("title", {}, `${scan.name}\n${xName}: ${xs[row]}\n${yName}: ${ys[row]}`);
    const point = draw("circle", { cx, cy, r: points.length > 500 ? 2 : 4, class: scan.status }, title);
    point.onclick = () => {
      listOnly([scan], scan.id);
      byId("listing").scrollIntoView();
    };
    marks.append(point);
  }

  const text = (attributes, words) => draw("text", { "text-anchor": "middle", ...attributes }, words);
  byId("plot").replaceChildren(
    ...yAxis.ticks.flatMap(([place, label]) => [
      draw("line", { x1: x(0), x2: x(1), y1: y(place), y2: y(place) }),
      text({ x: x(0) - 6, y: y(place) + 4, "text-anchor": "end" }, label),
    ]),
    ...xAxis.ticks.flatMap(([place, label]) => [
      draw("line", { x1: x(place), x2: x(place), y1: y(0), y2: y(1) }),
      text({ x: x(place), y: y(0) + 18 }, label),
    ]),
    text({ x: x(0.5), y: y(0) + 42 }, xName),
    text({ transform: `translate(14 ${y(0.5)}) rotate(-90)` }, yName),
    marks,
  );
  byId("plotted").textContent = `${points.length} of ${scans.length} scans have both`;
}

function offer(id, columns, preferred) {
  const names = columns.map(([name]) => name);
  byId(id).append(...names.map((name) => make("option", {}, name)));
  byId(id).selectedIndex = preferred.map((name) => names.indexOf(name)).find((i) => i >= 0) ?? 0;
  byId(id).onchange = plot;
}

byId("plotting").hidden = !measures.length;
if (measures.length) {
  offer("measure", measures, ["brain_ml", "total_ml"]);
  offer("variable", across, ["years_from_baseline", "session_age", "age", "session_id"]);
  plot();
}
