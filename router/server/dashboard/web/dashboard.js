// Keeping the page current, and its few controls.

const PRESENT_EVERY = 2_000;
const TOTALS_EVERY = 5_000;
const PATIENCE = 60_000;

const choices = { days: "7", measure: "cost_usd", theme: "", ...JSON.parse(localStorage.getItem("route") ?? "{}") };
const problems = {};
let spending;

async function read(view) {
  const reply = await fetch(`dashboard/${view}`, { signal: AbortSignal.timeout(PATIENCE) });
  if (reply.status === 401) location.reload();
  const body = await reply.json().catch(() => ({}));
  if (!reply.ok) throw new Error(body.error?.message ?? `The proxy answered with status ${reply.status}.`);
  return body;
}

async function updatePresent() {
  const present = await read("present");
  now = Date.parse(present.now);
  present.engines.forEach((engine) => placeOf(engine.name));
  show("viewer", present.key && h("bdi.pill.info", `Key: ${present.key}`));
  showVerdict(present);
  showBudgets(present);
  showEngines(present.engines);
  showAlerts(present.alerts);
  show("calls", present.calls.map(callRow));
  byId("welcome").hidden = present.calls.length > 0;
  for (const part of document.querySelectorAll(".with-calls")) part.hidden = !present.calls.length;
  document.querySelector("main").hidden = false;
}

async function updateSpending() {
  const { days } = choices;
  const answer = await read(`spending?days=${days}`);
  if (days === choices.days) showSpending((spending = answer), choices.measure);
}

async function updateAdvice() {
  showAdvice(await read("advice"));
}

async function attempt(update) {
  try {
    await update();
    delete problems[update.name];
  } catch (error) {
    const silent = ["TypeError", "TimeoutError"].includes(error.name);
    problems[update.name] = silent ? "The proxy does not answer, so these figures may be out of date. Trying again…" : error.message;
  }
  const [problem] = Object.values(problems);
  byId("problem").textContent = problem ?? "";
  byId("live").className = `state ${problem ? "bad" : "good"}`;
  byId("live").textContent = problem ? "Offline" : "Live";
}

/** Updates now, and then again and again while the page is in view. */
async function keep(update, every) {
  await attempt(update);
  const again = () => {
    if (document.hidden) document.addEventListener("visibilitychange", again, { once: true });
    else keep(update, every);
  };
  setTimeout(again, update.name in problems ? PRESENT_EVERY : every);
}

function choose(changes) {
  localStorage.setItem("route", JSON.stringify(Object.assign(choices, changes)));
  document.documentElement.style.colorScheme = choices.theme;
  for (const button of document.querySelectorAll(".choice button")) {
    button.setAttribute("aria-pressed", button.value === choices[button.parentElement.id]);
  }
  if (changes.days) attempt(updateSpending);
  if (changes.measure && spending) showSpending(spending, choices.measure);
}

for (const button of document.querySelectorAll(".choice button")) {
  button.addEventListener("click", () => choose({ [button.parentElement.id]: button.value }));
}
byId("theme").addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  choose({ theme: choices.theme && choices.theme !== system ? "" : system === "dark" ? "light" : "dark" });
});
byId("sign-out").addEventListener("click", async () => {
  await fetch("dashboard/sign-out", { method: "POST" });
  location.reload();
});

choose({});
await keep(updatePresent, PRESENT_EVERY);
await keep(updateSpending, TOTALS_EVERY);
await keep(updateAdvice, TOTALS_EVERY);
