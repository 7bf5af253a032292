// Looks an account up, and unlocks it.

import { byId, call, callerName, element, roughly, ruleName, table } from "./parts.js";

const COLUMNS = [["Rule"], ["Failures"], ["State"]];

/** Counts the requests, so that a slow answer cannot replace a later one. */
let latest = 0;

function state(count) {
  if (!count.refusing) return element("span", "good", "Not locked");
  const length = roughly(count.retry_after_seconds * 1000);
  return element("span", "bad", count.shadow ? `Would be locked for ${length} (shadow)` : `Locked for ${length}`);
}

function describe(query, { counts, replicas }, isUnlocked) {
  const rows = counts.map((count) => [ruleName(count), `${count.used} (locks from ${count.limit})`, state(count)]);
  const parts = [element("p", "", callerName(counts[0].caller)), table(COLUMNS, rows)];
  // Another replica may hold failures that this one cannot see.
  const isPartial = replicas > 1 && counts.some((count) => !count.shared);
  if (isPartial) parts.push(element("p", "quiet", "Some of these counts are this replica's own."));
  if (isUnlocked) {
    parts.push(element("p", "good", replicas > 1 ? "Unlocked on every replica." : "Unlocked."));
  } else if (isPartial || counts.some((count) => count.used > 0)) {
    const button = element("button", "main", "Unlock");
    button.id = "unlock";
    button.addEventListener("click", () => {
      button.disabled = true;
      show(query, true);
    });
    parts.push(button);
  } else {
    parts.push(element("p", "quiet", "No failures. If this user is refused, look for their address under Most refused."));
  }
  return parts;
}

async function show(query, unlocks) {
  const turn = ++latest;
  let parts;
  try {
    if (unlocks) await call("accounts/unlock", query);
    parts = describe(query, await call("accounts/lookup", query), unlocks);
  } catch (error) {
    parts = [element("p", "bad", error.message)];
    if (error.code === "bad_request") byId("narrow").open = true;
  }
  if (turn === latest) byId("account-state").replaceChildren(...parts);
}

export function serveAccounts() {
  byId("look-up").addEventListener("submit", (event) => {
    event.preventDefault();
    const given = ["account", "host", "path", "rule"].map((name) => [name, byId(name).value]);
    show(Object.fromEntries(given.filter(([, value]) => value !== "")), false);
  });
}
