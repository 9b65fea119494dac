// Points, lines and areas on two axes, in an SVG.

function shape(svg, tag, attributes, text = "") {
  const element = document.createElementNS(svg.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return svg.appendChild(element);
}

// A linear axis starts at 0. Gives the place of a value, and the ticks.
function axis({ values, isLog }, from, to) {
  const high = most(values, Number) || 1;
  if (!isLog) {
    const power = 10 ** Math.floor(Math.log10(high / 5));
    const tick = power * [1, 2, 5, 10].find((each) => high / (each * power) <= 6);
    const count = Math.ceil(high / tick);
    const ticks = Array.from({ length: count + 1 }, (_, n) => +(n * tick).toPrecision(6));
    return [(value) => from + (value / ticks.at(-1)) * (to - from), ticks];
  }
  const least = values.reduce((low, value) => (value > 0 ? Math.min(low, value) : low), high);
  const low = Math.floor(Math.log10(least) - 0.02),
    top = Math.ceil(Math.log10(high) + 0.02);
  const place = (value) =>
    from + ((Math.log10(Math.max(value, 10 ** low)) - low) / (top - low)) * (to - from);
  return [place, Array.from({ length: top - low + 1 }, (_, n) => Number(`1e${low + n}`))];
}

function shortNumber(value) {
  const power = value >= 1000 ? Math.min(4, Math.floor(Math.log10(value) / 3)) : 0;
  return value && value < 1e-3
    ? value.toExponential()
    : `${value / 1000 ** power}${["", "k", "M", "G", "T"][power]}`;
}

// Each axis has `values`, a `label`, and perhaps `isLog` and a `format`. Gives the pens.
function plot(svg, across, up) {
  const LEFT = 56,
    TOP = 20;
  svg.replaceChildren();
  const right = svg.clientWidth - 24,
    bottom = svg.clientHeight - 34;
  const [x, columns] = axis(across, LEFT, right),
    [y, rows] = axis(up, bottom, TOP);
  const text = (left, top, anchor, words) =>
    shape(svg, "text", { x: left, y: top, "text-anchor": anchor }, words);
  for (const tick of columns) {
    shape(svg, "line", { x1: x(tick), x2: x(tick), y1: TOP, y2: bottom });
    text(x(tick), bottom + 14, "middle", (across.format ?? shortNumber)(tick));
  }
  for (const tick of rows) {
    shape(svg, "line", { x1: LEFT, x2: right, y1: y(tick), y2: y(tick) });
    text(LEFT - 6, y(tick) + 4, "end", (up.format ?? shortNumber)(tick));
  }
  text((LEFT + right) / 2, bottom + 30, "middle", across.label);
  text(LEFT, TOP - 8, "start", up.label);
  const placed = (points) =>
    points.map(([a, b]) => `${x(a).toFixed(1)},${y(b).toFixed(1)}`).join(" ");
  return {
    columns,
    rows,
    x,
    line: (points, colour = "ink", style = "") =>
      shape(svg, "polyline", { points: placed(points), stroke: `var(--${colour})`, class: style }),
    area: (points, colour) =>
      shape(svg, "polygon", { points: placed(points), fill: `var(--${colour})` }),
    label: (a, b, words) => text(x(a) + 8, y(b) - 6, "start", words),
    point(a, b, { radius = 4, colour, isFaded, tip, onclick }) {
      const style = isFaded ? "faded" : "";
      const place = { cx: x(a), cy: y(b), r: radius };
      const circle = shape(svg, "circle", { ...place, fill: `var(--${colour})`, class: style });
      withTip(circle, tip).onclick = (event) => {
        showTip(event, null);
        onclick?.();
      };
    },
  };
}

// For ticks, which are round.
const roundDuration = (us) => (us ? duration(us).replace(/\.0+ |(\.\d)0 /, "$1 ") : "0");
const roundVolume = (bytes) => (bytes ? volume(bytes).replace(/\.0+ |(\.\d)0 /, "$1 ") : "0");
