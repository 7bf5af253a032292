// What the page's scripts share. Text enters the page only as text nodes, never as markup.

const TOKEN = "edgeward-admin-token";

export const byId = (id) => document.getElementById(id);
export const number = (value) => value.toLocaleString("en");

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/** Calls the admin API. A refusal is thrown, with the problem's `code`. */
export async function call(route, body) {
  const response = await fetch(`v1/${route}`, {
    method: body ? "POST" : "GET",
    headers: token.get() ? { authorization: `Bearer ${token.get()}` } : {},
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(15000),
  });
  const reply = await response.json();
  if (!response.ok) throw Object.assign(new Error(reply.title), { code: reply.code });
  return reply;
}

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** `columns` are pairs of a heading and a class. */
export function table(columns, rows) {
  const line = (tag, cells) => element("tr", "", ...cells.map((cell, i) => element(tag, columns[i][1], cell)));
  const head = element("thead", "", line("th", columns.map(([heading]) => heading)));
  return element("table", "", head, element("tbody", "", ...rows.map((cells) => line("td", cells))));
}

export function roughly(millis) {
  const seconds = Math.max(0, Math.floor(millis / 1000));
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
}

export const ruleName = ({ domain, rule }) => `${domain}/${rule}`;

/** Characters that hide or reorder text are spelled out, so that no caller can pass for another. */
export function callerName(facts) {
  const visible = (text) => text.replace(/\p{C}/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);
  const fact = ([name, value]) =>
    element("span", "fact", element("span", "quiet", `${visible(name)}=`), element("bdi", "", visible(value)), " ");
  return element("span", "", ...facts.map(fact));
}
