// Making elements, and wording numbers. The server joins these files into one module.

const byId = (id) => document.getElementById(id);

/** The commands that a page suggests need `--url`, unless the proxy is where they look for it. */
const address = new URL(".", location.href).href.slice(0, -1);
if (!/^http:\/\/(127\.0\.0\.1|localhost):8787$/.test(address)) byId("address").textContent = ` --url ${address}`;

/** `h("p.note", ...)`. Strings become text nodes, so a label is never read as markup. */
function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  element.append(...children.flat().filter(Boolean));
  return element;
}

function styled(element, properties) {
  for (const [name, value] of Object.entries(properties)) element.style.setProperty(name, value);
  return element;
}

const titled = (element, title) => Object.assign(element, { title });

/** Leaves what has not changed alone, so that a selection or a tooltip outlives an update. */
function show(id, ...children) {
  const place = byId(id);
  const wanted = children.flat().filter(Boolean);
  wanted.forEach((child, index) => {
    const old = place.children[index];
    if (!old) place.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (place.children.length > wanted.length) place.lastElementChild.remove();
}

const number = (value, options) => value.toLocaleString("en-US", options);
const compact = (value) => number(value, { notation: "compact", maximumSignificantDigits: 3 });
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const words = (name) => name.replaceAll("_", " ");
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const bare = (model) => model.slice(model.indexOf("/") + 1);
const clamped = (percent) => `${Math.max(0, Math.min(100, percent))}%`;

function usd(value) {
  const size = Math.abs(value);
  const places = size >= 0.1 ? 2 : size >= 0.001 ? 4 : 6;
  return number(value, { style: "currency", currency: "USD", maximumFractionDigits: places });
}

const amount = (value, unit) => (unit === "usd" ? usd(value) : unit === "percent" ? `${value}%` : compact(value));

/** The proxy's clock, since the browser's may be wrong. */
let now = 0;

function span(time) {
  const minutes = Math.abs(Date.parse(time) - now) / 60_000;
  if (minutes >= 2880) return counted(Math.round(minutes / 1440), "day");
  if (minutes >= 120) return counted(Math.round(minutes / 60), "hour");
  return counted(Math.max(1, Math.round(minutes)), "minute");
}

function moment(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date(now).toDateString();
  const parts = today ? { second: "2-digit" } : { month: "short", day: "numeric" };
  const text = date.toLocaleString("en-US", { hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...parts });
  return titled(h("time", text), date.toString());
}

const COLOURS = 8;
const engineOrder = [];

function placeOf(engine) {
  if (!engineOrder.includes(engine)) engineOrder.push(engine);
  return engineOrder.indexOf(engine);
}

const coloured = (element, engine) => styled(element, { "--colour": `var(--engine-${placeOf(engine) % COLOURS})` });
const engineName = (engine) => coloured(h("b.engine", engine), engine);
const meter = (percent) => h(".meter", styled(h(".fill"), { width: clamped(percent) }));
