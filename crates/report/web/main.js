// The frame around the pages: tabs, theme and keys. The end of the address says which page is shown.

const TABS = [
  { id: "files", title: "Overview", open: overview },
  { id: "functions", title: "Functions", open: functionsPage, count: REPORT.functions.length },
  { id: "gaps", title: "Why not covered", open: gapsPage, count: REPORT.gaps.length },
  { id: "defects", title: "Defects", open: defectsPage, count: REPORT.defects.length },
  { id: "tests", title: "Tests", open: testsPage, count: TESTS.length },
].filter(({ count }) => count !== 0);
const KEYS = [
  [`1–${TABS.length}`, "Go to a tab"],
  ["/", "Filter or find"],
  ["j k", "Next and previous row"],
  ["n p", "Next and previous gap in the code"],
  ["t", "Light or dark"],
  ["?", "This help"],
];

const main = el("main", { tabindex: -1 });
const links = TABS.map(({ id, title, count }) =>
  el("a", { href: `#${id}` }, title, count !== undefined && el("span", `count ${id}`, number(count))),
);
const help = el(
  "dialog",
  { "aria-label": "Keys and marks" },
  el("h3", {}, "Keys"),
  el(
    "dl",
    {},
    KEYS.flatMap(([keys, job]) => [el("dt", {}, el("kbd", {}, keys)), el("dd", {}, job)]),
  ),
  el("h3", {}, "Marks"),
  el(
    "dl",
    {},
    Object.entries(STATES)
      .filter(([, { symbol }]) => symbol)
      .flatMap(([state, { symbol, words }]) => [
        el("dt", {}, el("span", `state ${state}`, symbol)),
        el("dd", {}, words),
      ]),
  ),
  button("Close", () => help.close()),
);
/** The tabs keep their order and filters. @type {Map<string, View>} */
const opened = new Map();
/** @type {View | undefined} */
let view;

/** @returns {void} */
function route() {
  const decode = (/** @type {string} */ part) => new URLSearchParams(`part=${part}`).get("part") ?? "";
  const [id, ...rest] = location.hash.slice(1).split("/").map(decode);
  if (id === "code" && document.readyState === "loading") return addEventListener("DOMContentLoaded", route);
  const unit = id === "code" ? UNITS.get(rest.shift() ?? "") : undefined;
  const tab = TABS.find((it) => it.id === id) ?? TABS[0];
  if (unit === undefined) opened.set(tab.id, (view = opened.get(tab.id) ?? tab.open()));
  else view = new ListingView(unit);
  links.forEach((link, index) => (link.ariaCurrent = unit === undefined && TABS[index] === tab ? "page" : null));
  replace(main, view.node);
  main.scrollTop = 0;
  main.focus();
  view.enter?.(rest);
}

function switchTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
}

/** @param {1 | -1} step */
function moveInTable(step) {
  /** @type {HTMLElement[]} */
  const stops = Array.from(main.querySelectorAll("tbody a, tbody button"));
  stops[Math.max(stops.findIndex((stop) => stop === document.activeElement) + step, 0)]?.focus();
}

/** @param {string} key */
function press(key) {
  if (view?.press?.(key)) return true;
  if (TABS[Number(key) - 1]) location.hash = TABS[Number(key) - 1].id;
  else if (key === "/") main.querySelector("input")?.focus();
  else if (key === "j" || key === "k") moveInTable(key === "j" ? 1 : -1);
  else if (key === "t") switchTheme();
  else if (key === "?") help.showModal();
  else return false;
  return true;
}

document.body.append(
  el(
    "header",
    "top",
    el("h1", {}, el("span", "brand", "probity"), el("span", "clipped", REPORT.title)),
    el("nav", {}, links),
    el(
      "span",
      "tools",
      button("Theme", switchTheme, { title: "Light or dark (t)" }),
      button("Keys", () => help.showModal()),
    ),
  ),
  main,
  help,
);
addEventListener("hashchange", route);
addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
  if (!isTyping && !help.open && !event.ctrlKey && !event.metaKey && !event.altKey && press(event.key))
    event.preventDefault();
});
route();
