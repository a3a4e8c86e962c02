// What is going on: the engines, the alerts and the latest calls.

const HEALTH_TONES = { ready: "good", resting: "warn", "out of quota": "warn", "not ready": "idle" };
const LEVEL_TONES = { info: "info", warn: "warn", critical: "bad" };
const OUTCOME_TONES = { cached: "good", recorded: "idle", imported: "idle", cancelled: "warn" };

function quotaRow({ used, limit, unit, window }) {
  const noun = unit === "usd" ? "" : ` ${words(unit)}`;
  const text = `${amount(used, unit)} of ${amount(limit, unit)}${noun} per ${window}`;
  return h(".quota", meter(limit ? (100 * used) / limit : 100), h("span.note", text));
}

function showEngines(engines) {
  const rows = engines.map((engine) =>
    h(
      "li",
      h(
        ".heading",
        h("p", engineName(engine.name), h("span.note", ` ${bare(engine.model)} · ${engine.local ? "local" : engine.billing}`)),
        h(`span.pill.${HEALTH_TONES[engine.health] ?? "idle"}`, engine.health),
      ),
      engine.detail && h("p.note", withCode(engine.detail)),
      engine.ready && engine.quotas.map(quotaRow),
    ),
  );
  show("engines", rows);
}

function showAlerts(alerts) {
  const rows = alerts.map(({ level, text, timestamp }) =>
    h("li.alert", h(`span.pill.${LEVEL_TONES[level] ?? "idle"}`, level), h("p", text), moment(timestamp)),
  );
  show("alerts", rows.length ? rows : h("li.note", "None so far. Crossed thresholds, changes of mode and engines that go down are listed here."));
}

function callRow(call) {
  const prompt = call.input_tokens + call.cache_read_tokens + call.cache_create_tokens;
  const labels = [call.key, call.project, call.agent, call.session_id].filter(Boolean);
  const unpaid = call.billing === "subscription" ? "plan" : "free";
  const price = call.billing === "paid" ? (call.estimated ? "~" : "") + usd(call.cost_usd) : unpaid;
  return h(
    "li.call",
    moment(call.timestamp),
    h("p.served", engineName(call.engine), h("span.note", bare(call.model))),
    h(
      ".why",
      h("p", call.reason ?? "Made elsewhere, and booked here."),
      h(
        "p.labels",
        call.outcome !== "ok" && h(`span.pill.${OUTCOME_TONES[call.outcome] ?? "bad"}`, call.outcome),
        labels.map((label) => titled(h("bdi.pill.idle", label), label)),
      ),
    ),
    h("p.price", h("b", price), h("span.note", `${compact(prompt)} in · ${compact(call.output_tokens)} out`)),
  );
}
