// Where the money went in a period, and what could be saved.

const MOST_AXIS_LABELS = 7;

/** A tilde marks an amount that is partly estimated. */
const cost = (totals) => (totals.estimated_part_usd ? "~" : "") + usd(totals.cost_usd);

function showFigures({ total, routing }) {
  const figure = (name, value, note) => h("div", h("dt", name), h("dd", h("strong", value), h("span.note", note)));
  const prompt = total.input_tokens + total.cache_read_tokens + total.cache_create_tokens;
  const spentNotes = [
    total.estimated_part_usd && `${usd(total.estimated_part_usd)} estimated`,
    total.list_cost_usd > total.cost_usd && `${usd(total.list_cost_usd)} at list price`,
  ].filter(Boolean);
  const cached = prompt ? Math.floor((100 * total.cache_read_tokens) / prompt) : 0;
  show(
    "figures",
    figure("Spent", cost(total), spentNotes.join(" · ") || `${compact(prompt)} tokens in, ${compact(total.output_tokens)} out`),
    figure("Calls", number(total.calls), counted(total.failures, "failed attempt")),
    routing && figure("Saved by routing", usd(routing.saving_usd), `against ${bare(routing.model)}`),
    figure("Saved by caching", usd(total.cache_saving_usd + total.reuse_saving_usd), `${cached}% of input was cached`),
  );
}

/** A round step, of which four reach the tallest bar. */
function axisStep(tallest, least) {
  const rough = Math.max(tallest / 4, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  return [1, 2, 3, 4, 5, 6, 8, 10].map((factor) => factor * power).find((step) => step >= rough);
}

function barName(name) {
  const [day, hour] = name.split(" ");
  return hour ?? new Date(`${day}T12:00`).toLocaleDateString("en-US", { month: "short", day: "numeric" });
}

function showChart(bars, measure) {
  const word = measure === "calls" ? number : usd;
  const heights = bars.map(({ parts }) => parts.reduce((sum, part) => sum + part[measure], 0));
  const tallest = Math.max(0, ...heights);
  const step = axisStep(tallest, measure === "calls" || !tallest ? 1 : 0.00001);
  const every = Math.ceil(bars.length / MOST_AXIS_LABELS);
  const columns = bars.map(({ name, parts }, index) => {
    const shown = parts.filter((part) => part[measure]).sort((a, b) => placeOf(a.engine) - placeOf(b.engine));
    const tip = h(
      index < bars.length / 2 ? ".tip" : ".tip.leftward",
      h("p", h("b", barName(name)), h("b", word(heights[index]))),
      shown.map((part) => h("p", engineName(part.engine), word(part[measure]))),
    );
    const pieces = shown.map((part) =>
      styled(coloured(h(".piece"), part.engine), { height: clamped((25 * part[measure]) / step) }),
    );
    const label = (bars.length - 1 - index) % every === 0 && h("span.label", barName(name));
    const column = Object.assign(h(".column", pieces, label, tip), { tabIndex: 0, role: "img" });
    column.setAttribute("aria-label", `${barName(name)}: ${word(heights[index])}`);
    return column;
  });
  const tick = (value) => (measure === "calls" ? compact(value) : usd(value).replace(/\.00$/, ""));
  show("chart", h(".axis", [4, 3, 2, 1, 0].map((line) => h("span", tick(line * step)))), h(".columns", columns));
}

function topCard(label, groups) {
  const measure = groups.some((group) => group.cost_usd) ? "cost_usd" : "calls";
  const largest = Math.max(...groups.map((group) => group[measure]));
  const rows = groups.map((group) =>
    h(
      "li",
      titled(h(group.name ? "bdi.name" : "span.name.note", group.name ?? `No ${label}`), group.name ?? ""),
      h("span.note", counted(group.calls, "call")),
      h("b", cost(group)),
      meter(largest && (100 * group[measure]) / largest),
    ),
  );
  const hint = h("p.note", `No call in this period names its ${label}. Send the header `, h("code", `x-route-${label}`), ".");
  return h("section.card", h("h2", `Top ${label}s`), groups.some((group) => group.name) ? h("ol.top", rows) : hint);
}

function showSpending({ report, bars, tops }, measure) {
  showFigures(report);
  showChart(bars, measure);
  show(
    "legend",
    report.groups.map((group) => h("li", engineName(group.name), cost(group), h("span.note", counted(group.calls, "call")))),
  );
  show("tops", Object.entries(tops).map(([label, groups]) => topCard(label, groups)));
}

/** Advice puts what is to be typed between backticks. */
const withCode = (text) => text.split("`").map((piece, index) => (index % 2 ? h("code", piece) : piece));

function showAdvice({ tips, note }) {
  const rows = tips.map((tip) =>
    h(
      "li.advice",
      h("p.saving", h("strong", usd(tip.monthly_saving_usd)), h("span.note", "a month")),
      h("div", h("h3", tip.title), h("p.note", tip.evidence), h("p", withCode(tip.change))),
    ),
  );
  show("advice", rows.length && h("ul.list", rows), h("p.note", withCode(note)));
}
