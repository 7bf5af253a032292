// Asks for the token, then keeps the page up to date.

import { serveAccounts } from "./accounts.js";
import { chart } from "./chart.js";
import { byId, call, callerName, element, number, roughly, ruleName, table, token } from "./parts.js";

const REFRESH_MILLIS = 3000;
/** A gap that has not been seen for this long has probably been mended. */
const GAP_FRESH_MILLIS = 15 * 60 * 1000;

let timer;

function tile(heading, value, tone, detail) {
  const parts = [element("h2", "", heading), element("p", `value ${tone}`, value), element("p", "quiet", detail)];
  return element("div", "card", ...parts);
}

function showStatus({ replica, replicas, now, version, started_at, store, policy, gaps }) {
  const ago = (at) => roughly(now - at);
  byId("whose").textContent =
    replicas > 1
      ? `The view of ${replica}, one of ${replicas} replicas. Charts, callers and warnings cover its share alone.`
      : `The view of ${replica}.`;
  const isFresh = (gap) => now - gap.last_seen < GAP_FRESH_MILLIS;
  const fresh = gaps.filter(isFresh).length;
  const storeName = store.redis ? (store.degraded ? "Redis is not answering" : "Redis") : "Memory";
  const policyState = policy.stale ? "Latest is faulty" : policy.fingerprint ? "In force" : "Awaited";
  const loaded = policy.fingerprint ? `, ${policy.fingerprint}, loaded ${ago(policy.loaded_at)} ago` : "";
  byId("health").replaceChildren(
    tile("Store", storeName, store.degraded ? "bad" : "good", `${number(store.keys_in_memory)} keys in memory`),
    tile("Policy", policyState, policyState === "In force" ? "good" : "bad", policy.source + loaded),
    tile("Gaps", fresh ? `${fresh} open` : "None", fresh ? "bad" : "good", "Signs of a control that is not enforced"),
    tile("Version", version, "", `Up for ${ago(started_at)}`),
  );
  const warning = (tone, head, text) => element("p", tone, element("strong", "", head), " ", text);
  const warnings = gaps.map((gap) => {
    const text = `${gap.message}. Seen ${number(gap.count)}×, last ${ago(gap.last_seen)} ago.`;
    return warning(isFresh(gap) ? "alarm" : "card quiet", `${gap.kind} ${gap.subject}`, text);
  });
  if (policy.stale) warnings.unshift(warning("alarm", "An earlier policy is in force.", policy.last_error.message));
  byId("warnings").replaceChildren(...warnings);
}

function showTraffic(traffic) {
  // By name, so that charts do not change places as traffic does.
  const rules = traffic.rules.toSorted((a, b) => ruleName(a).localeCompare(ruleName(b)));
  const charts = rules.map((rule) => chart(rule, traffic));
  byId("traffic-span").textContent = `in steps of ${traffic.step_seconds} s`;
  byId("charts").replaceChildren(...(charts.length ? charts : [element("p", "card quiet", "No rule has met a request lately.")]));
}

function showTop({ now, from, heaviest, most_refused }) {
  for (const span of document.querySelectorAll(".top-span")) span.textContent = `last ${roughly(now - from)}; may be low`;
  const list = (id, talkers, figures) => {
    // Drawing it again would undo the selection of someone who is copying a name.
    if (!getSelection().isCollapsed && byId(id).contains(getSelection().anchorNode)) return;
    const columns = [["Caller", "caller"], ["Rule"], ...figures.map((heading) => [heading, "figure"])];
    const cells = (talker) => figures.map((heading) => number(talker[heading.toLowerCase()]));
    const rows = talkers.map((talker) => [callerName(talker.caller), ruleName(talker), ...cells(talker)]);
    byId(id).replaceChildren(rows.length ? table(columns, rows) : element("p", "quiet", "Nobody."));
  };
  list("heaviest", heaviest, ["Requests", "Refused"]);
  list("most-refused", most_refused, ["Refused"]);
}

function showOnly(part, trouble) {
  document.querySelector("main").hidden = byId("sign-out").hidden = part !== "status";
  byId("sign-in").hidden = part !== "sign-in";
  if (part !== "status") byId("whose").textContent = "";
  showTrouble(trouble);
}

function showTrouble(text) {
  byId("trouble").hidden = !text;
  byId("trouble").textContent = text ?? "";
}

async function refresh() {
  const used = token.get();
  try {
    const [status, traffic, top] = await Promise.all(["status", "traffic", "top"].map((route) => call(route)));
    if (used !== token.get()) return;
    showStatus(status);
    showTraffic(traffic);
    showTop(top);
    showOnly("status");
  } catch (error) {
    if (used !== token.get()) return;
    if (error.code === "admin_off") return showOnly("nothing", error.message);
    if (error.code === "unauthorized") {
      token.forget();
      showOnly("sign-in", used && "That is not this service's token.");
      return byId("token").focus();
    }
    showTrouble(`The service does not answer, so this page is out of date: ${error.message}`);
  }
  clearTimeout(timer);
  timer = setTimeout(refresh, REFRESH_MILLIS);
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  // No header can carry other characters, and no token has them.
  token.set(byId("token").value.trim().replace(/[^!-~]/g, "?"));
  byId("token").value = "";
  refresh();
});
byId("sign-out").addEventListener("click", () => {
  token.forget();
  location.reload();
});
serveAccounts();
refresh();
