// All that is known of one row of code: its defects, branches, conditions and tests.

const TESTS_SHOWN = 12;
const STATES = {
  ran: { symbol: "✓", words: "Ran" },
  partial: { symbol: "◐", words: "Partly covered" },
  missed: { symbol: "✗", words: "Never ran" },
  unmeasured: { symbol: "?", words: "Not measured" },
  plain: { symbol: "", words: "Does not count" },
};

/** @param {Branching} branch */
function branchDetails({ title, outcomes, why }) {
  const rows = outcomes.map(({ label, count }) =>
    el("li", {}, tick(count > 0), el("code", {}, label), count > 1 && el("span", "faint", `${number(count)} times`)),
  );
  const reason =
    why &&
    el(
      "p",
      "why",
      el("b", {}, "Why not: "),
      `${why.phrase}. ${ADVICE[why.reason] ?? ""}`,
      el("small", "faint", `Uncovered blocks behind it: ${behind(why)}`),
    );
  const isUnreached = title !== "" && outcomes.every(({ count }) => !count);
  const note = isUnreached && el("p", "faint", "No run got here.");
  return el("div", "box", title && el("p", "faint", title), el("ul", {}, rows), reason, note);
}

/** @param {Decision} decision */
function decisionDetails({ formula, conditions }) {
  const headings = ["Condition", "True", "False", "Decides"].map((title) => el("th", { scope: "col" }, title));
  const rows = conditions.map((condition, index) => {
    const name = el("td", {}, el("b", {}, `c${index + 1} `), el("code", {}, condition.text));
    if (condition.constant) return el("tr", {}, name, el("td", { colspan: 3, class: "faint" }, "constant"));
    return el(
      "tr",
      {},
      name,
      [condition.true, condition.false, condition.independent].map((seen) => el("td", {}, tick(seen))),
    );
  });
  const needs = conditions.flatMap((condition, index) =>
    condition.needs.map(({ value, values, reason }) =>
      el(
        "p",
        "why",
        el("b", {}, `c${index + 1} ${value}`),
        values && [" needs ", el("code", {}, values)],
        `: ${reason}.`,
      ),
    ),
  );
  return el("div", "box", el("p", {}, el("code", {}, formula)), el("table", {}, el("tr", {}, headings), rows), needs);
}

/** @param {typeof TESTS} tests */
function testDetails(tests) {
  const item = (/** @type {(typeof TESTS)[number]} */ test) => {
    const given = [...test.case.args, test.case.input].join(" ").slice(0, 80);
    return el("li", {}, el("a", { href: test.href }, test.name), el("code", "clipped faint", given));
  };
  const list = el("ul", "reaching", tests.slice(0, TESTS_SHOWN).map(item));
  const showAll = () => {
    replace(list, tests.map(item));
    all.remove();
    list.querySelectorAll("a")[TESTS_SHOWN].focus();
  };
  const all = button(`Show all ${number(tests.length)}`, showAll);
  const heading = el("h3", {}, `Reached by ${number(tests.length)} of ${plural(TRACED_TESTS.length, "test")}`);
  return [heading, list, tests.length > TESTS_SHOWN && all];
}

/**
 * For a row that never ran: the last row above it that did, if a branch there went only one way.
 * @param {Code} code
 * @param {number} row
 */
function branchAbove(code, row) {
  let above = row;
  while (above > 0 && ["missed", "plain"].includes(code.stateAt(above))) above--;
  const branches = code.branchesAt(above).filter(({ outcomes }) => outcomes.some(({ count }) => !count));
  const link = codeLink([code.unit.path, code.keyAt(above)]);
  return branches.length ? [el("h3", {}, "The branch above it, at ", link), ...branches.map(branchDetails)] : [];
}

/**
 * @param {Code} code
 * @param {number} row
 */
function rowDetails(code, row) {
  const [state, key, count] = [code.stateAt(row), code.keyAt(row), code.listing.counts[row]];
  const site = code.listing.addresses[row - 1];
  const title = site ? `0x${site.toString(16)}` : key ? `Line ${key}` : "No instruction";
  const words = `${STATES[state].symbol} ${STATES[state].words}${count ? `, ${plural(count, "time")}` : ""}`;
  const defects = (code.defects.get(row) ?? []).map((defect) => {
    const link = el("a", { href: address("defects", REPORT.defects.indexOf(defect)) }, defect.kind);
    return el("div", "box alarm", el("p", {}, link), el("p", {}, defect.detail), caseParts(defect.case, defect.fault));
  });
  const section = (/** @type {string} */ heading, /** @type {Node[]} */ boxes) =>
    boxes.length ? [el("h3", {}, heading), ...boxes] : [];
  const tests = state === "ran" || state === "partial" ? testsReaching(code.unit, key) : [];
  return [
    el("header", {}, el("h2", {}, title), el("span", `state ${state}`, words)),
    ...section("Defects", defects),
    ...(state === "missed" ? branchAbove(code, row) : []),
    ...section("Branches", code.branchesAt(row).map(branchDetails)),
    ...section("MC/DC", (code.decisions.get(row) ?? []).map(decisionDetails)),
    ...(tests.length ? testDetails(tests) : []),
  ];
}
