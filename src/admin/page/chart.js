// One rule's decisions as stacked bars.

import { element, number, roughly, ruleName } from "./parts.js";

const SERIES = { admitted: "admitted", shadow_refused: "would be refused", refused: "refused" };
const sum = (values) => values.reduce((total, value) => total + value, 0);

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** Such as "12 admitted, 3 refused". */
function summary(countOf) {
  const shown = Object.keys(SERIES).filter((name) => name === "admitted" || countOf(name) > 0);
  return shown.map((name) => `${number(countOf(name))} ${SERIES[name]}`).join(", ");
}

export function chart(rule, { from, step_seconds: step }) {
  const totals = rule.admitted.map((_, i) => sum(Object.keys(SERIES).map((name) => rule[name][i])));
  const peak = Math.max(1, ...totals);
  const bars = totals.flatMap((total, i) => {
    if (total === 0) return [];
    let y = 100;
    const parts = Object.keys(SERIES).filter((name) => rule[name][i] > 0).map((name) => {
      // A single refusal among thousands must still show.
      const height = Math.max(2, (96 * rule[name][i]) / peak);
      y -= height;
      return shape("rect", { class: name, x: i + 0.1, width: 0.8, y, height });
    });
    const time = new Date(from + i * step * 1000).toLocaleTimeString();
    return shape("g", {}, shape("title", {}, `${time}: ${summary((name) => rule[name][i])}`), ...parts);
  });
  const caption = summary((name) => sum(rule[name]));
  const frame = { viewBox: `0 0 ${totals.length} 100`, preserveAspectRatio: "none", role: "img", "aria-label": caption };
  const axis = [`${roughly(totals.length * step * 1000)} ago`, `peak ${number(peak)} in ${step} s`, "now"];
  return element(
    "figure",
    "card",
    element("figcaption", "", element("strong", "", ruleName(rule)), element("span", "quiet", caption)),
    shape("svg", frame, ...bars),
    element("div", "axis quiet", ...axis.map((label) => element("span", "", label))),
  );
}
