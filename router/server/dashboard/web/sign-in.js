const problem = byId("problem");

async function linkFor(key) {
  if (!/^[ -~]+$/.test(key)) throw new Error("That is not a key. Copy it again, whole.");
  const reply = await fetch("dashboard/links", { method: "POST", headers: { "x-route-key": key } });
  if (reply.status === 401) throw new Error("This proxy does not accept that key. It may be mistyped, expired or revoked.");
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.error.message);
  return body.link;
}

document.querySelector("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    location.replace(await linkFor(byId("key").value.trim()));
  } catch (error) {
    problem.textContent = error instanceof TypeError ? "The proxy does not answer. Is it running?" : error.message;
  }
});

// Reloading must not try a spent link again.
history.replaceState(null, "", location.pathname);
