// Whether all is well: the verdict, the mode and the budgets.

const MODE_TONES = { quality_first: "good", balanced: "good", free_first: "warn", free_only: "bad" };
const DAY = 86_400_000;

const soonest = (budgets, field) =>
  budgets.filter((budget) => budget[field]).sort((a, b) => Date.parse(a[field]) - Date.parse(b[field]))[0];

function headline({ status, capped, engines, calls }) {
  const mode = status.recommended_routing;
  const filling = soonest(status.budgets, "limit_at");
  // A subscription's engine has no key of its own: each call brings the login.
  const canServe = engines.some((engine) => engine.health === "ready") || calls.some((call) => call.billing === "subscription");
  if (status.paused) return ["bad", "Work is paused"];
  if (!canServe) return ["bad", "No engine is ready"];
  if (mode === "free_only") return ["bad", "Free engines only"];
  if (filling && Date.parse(filling.limit_at) - now < DAY) return ["warn", "Spending fast"];
  if (mode === "free_first") return ["warn", "The budget is tight"];
  if (!capped) return ["warn", "Nothing caps total spending"];
  return ["good", filling ? "Within budget" : "On track"];
}

function forecast({ budgets, recommended_routing: mode }) {
  const modes = Object.keys(MODE_TONES);
  const tighter = budgets.filter((budget) => modes.indexOf(budget.next_mode) > modes.indexOf(mode));
  const next = soonest(tighter, "next_mode_at");
  const full = soonest(budgets, "limit_at");
  const events = [
    next && `routing moves to ${words(next.next_mode)} in ${span(next.next_mode_at)}`,
    full && `'${full.name}' reaches its limit in ${span(full.limit_at)}`,
  ].filter(Boolean);
  if (events.length) return `At this rate, ${events.join(", and ")}.`;
  const spent = budgets.find((budget) => budget.percent >= 100);
  if (!spent) return "At this rate, no limit is reached.";
  return spent.frees_at ? `'${spent.name}' frees up in ${span(spent.frees_at)}.` : `'${spent.name}' stays full until it is reset or raised.`;
}

function showVerdict(present) {
  const { status, thresholds } = present;
  const [tone, title] = headline(present);
  const steps = Object.keys(MODE_TONES).map((mode) => {
    const step = h(`li.${MODE_TONES[mode]}`, capital(words(mode)), h("small", `from ${thresholds[mode] ?? 0}%`));
    if (mode === status.recommended_routing) step.setAttribute("aria-current", "step");
    return step;
  });
  const modes = h("ol.modes", steps);
  modes.setAttribute("aria-label", "Routing mode");
  show(
    "verdict",
    h("div", h(`h1.state.${tone}`, title), h("p", status.reason), h("p.note", forecast(status))),
    modes,
  );
  document.title = `${title} · budget-router`;
}

function gauge(budget, thresholds) {
  const { name, limit, used, held, percent, unit } = budget;
  const tone = percent >= thresholds.free_only ? "bad" : percent >= thresholds.free_first ? "warn" : "good";
  const bar = meter(percent);
  if (limit && held) bar.append(styled(h(".fill.held"), { width: clamped((100 * held) / limit) }));
  const ticks = Object.entries(budget.steer && limit !== null ? thresholds : {}).map(([mode, at]) =>
    styled(titled(h("span.tick", `${at}`), `${capital(words(mode))} from ${at}%`), { left: `${at}%` }),
  );
  const terms = [
    budget.per && (budget.label ?? `calls with no ${budget.per}`),
    budget.source === "provider" ? "subscription" : budget.window ? `per ${budget.window}` : "until reset",
    budget.enforcement === "soft" ? "soft" : !budget.steer && "pauses",
  ];
  const notes = [
    budget.remaining !== null && `${amount(budget.remaining, unit)} left`,
    held && `${amount(held, unit)} held`,
    budget.estimated && `${amount(budget.estimated, unit)} estimated`,
    budget.override && `${amount(budget.override, unit)} override`,
    budget.limit_at ? `full in ${span(budget.limit_at)}` : budget.frees_at && `eases in ${span(budget.frees_at)}`,
  ];
  const noun = unit === "usd" || unit === "percent" ? "" : ` ${words(unit)}`;
  return h(
    `article.card.gauge.${tone}`,
    h(".heading", h("h2", words(name)), h("span.note", terms.filter(Boolean).join(" · "))),
    h(
      ".heading",
      h("p", h("strong", amount(used, unit)), h("span.note", limit === null ? `${noun}, no limit` : ` of ${amount(limit, unit)}${noun}`)),
      limit !== null && h("b.percent", `${number(Math.floor(percent))}%`),
    ),
    h(".scale", bar, ticks),
    h("p.note", notes.filter(Boolean).join(" · ")),
  );
}

function showBudgets({ status, thresholds }) {
  const worthShowing = status.budgets.filter((budget) => !budget.per || budget.label || budget.used);
  show("budgets", worthShowing.map((budget) => gauge(budget, thresholds)));
}
