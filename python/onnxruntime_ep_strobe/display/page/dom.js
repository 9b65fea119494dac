// What all pages share: their data, figures as text, small tables, the tooltip and the theme.
// A name reaches a page only as a text node or as text on a canvas, never as markup.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function duration(us) {
  const [scale, unit] =
    us < 1 ? [1e-3, "ns"] : us < 1e3 ? [1, "µs"] : us < 1e6 ? [1e3, "ms"] : [1e6, "s"];
  return `${threeDigits(us / scale)} ${unit}`;
}
const threeDigits = (value) => value.toFixed(value >= 100 ? 0 : value >= 10 ? 1 : 2);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const rate = (amount, us) => (amount && us ? amount / us / 1000 : null);

const signed = (change) => `${change < 0 ? "−" : "+"}${Math.abs(change).toFixed(1)}%`;
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const most = (items, value) => items.reduce((top, item) => Math.max(top, value(item)), 0);
const perSecond = (value) =>
  value >= 1000 ? Math.round(value).toLocaleString("en") : threeDigits(value);

function volume(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1) * 1.0005) / 3));
  const figure = power ? threeDigits(bytes / 1000 ** power) : Math.round(bytes);
  return `${figure} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

// For whatever has no colour of its own, such as a model.
const SERIES = ["product", "convolution", "movement", "reduction", "elementwise", "fallback"];
const colourOf = (index) => SERIES[index % SERIES.length];

function painted(element, colour) {
  element.style.background = `var(--${colour})`;
  return element;
}
const dot = (colour) => painted(make("span", { className: "dot" }), colour);

function showTiles(tiles) {
  const tile = ([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, value));
  byId("tiles").replaceChildren(...tiles.map(tile));
}

// A column is a heading, what it shows of a row, and whether that is text and not a figure.
function fillTable(table, columns, rows, prepare = () => {}) {
  const cell = (tag, content, isText) => {
    const element = make(tag, { className: isText ? "" : "figure" }, ...[content].flat());
    return Object.assign(element, { title: isText ? element.textContent : "" });
  };
  const lines = rows.map((row, index) => {
    const line = make(
      "tr",
      {},
      ...columns.map(([, show, isText]) => cell("td", show(row), isText)),
    );
    prepare(line, row, index);
    return line;
  });
  const headings = columns.map(([name, , isText]) => cell("th", name, isText));
  table.replaceChildren(make("thead", {}, make("tr", {}, ...headings)), ...lines);
  table.hidden = !rows.length;
}

function onChoose(element, act) {
  Object.assign(element, { tabIndex: 0, onclick: act });
  element.onkeydown = (event) => event.key === "Enter" && act(event);
  return element;
}

// Each view adds a function that draws it again.
const views = [];
const redraw = () => views.forEach((draw) => draw());
function addView(draw) {
  views.push(draw);
  draw();
}
addEventListener("resize", redraw);

function showTip(event, lines) {
  const tip = byId("tip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.replaceChildren(...lines.filter(Boolean).map((line) => make("p", {}, line)));
  const left = Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20);
  const [below, above] = [event.clientY + 16, event.clientY - 12 - tip.offsetHeight];
  tip.style.left = `${Math.max(4, left)}px`;
  tip.style.top = `${below + tip.offsetHeight < innerHeight ? below : above}px`;
}

function withTip(element, describe) {
  element.addEventListener("pointermove", (event) => showTip(event, describe(event)));
  element.addEventListener("pointerleave", (event) => showTip(event, null));
  return element;
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
function setTheme(dark) {
  document.documentElement.classList.toggle("dark", dark);
  redraw();
}
setTheme(prefersDark.matches);
prefersDark.onchange = () => setTheme(prefersDark.matches);
byId("theme").onclick = () => setTheme(!document.documentElement.classList.contains("dark"));
