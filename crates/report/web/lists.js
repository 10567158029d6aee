// The pages that list functions, one-sided branches, defects and tests.

/** A deeper stack is folded after this many frames. */
const FRAMES_SHOWN = 10;

/** @type {Column<{name: string, at: At}>[]} */
const NAME_AND_PLACE = [
  { title: "Function", cell: ({ name }) => el("code", {}, name), key: ({ name }) => name },
  {
    title: "Place",
    cell: ({ at }) => codeLink(at),
    key: ({ at }) => `${shortPath(at[0])}:${String(at[1]).padStart(16)}`,
    text: ({ at }) => placeText(at),
  },
];

/** @returns {View} */
function functionsPage() {
  const [blocks, statements] = [REPORT.totals.blocks.total, REPORT.totals.statements.total];
  const parts = blocks && statements ? "Blocks or statements" : blocks ? "Blocks" : "Statements";
  const left = (/** @type {{parts: Count}} */ row) => row.parts.total - row.parts.covered;
  /** @type {Column<CoverageReport["functions"][number]>[]} */
  const columns = [
    ...NAME_AND_PLACE,
    { title: "Ran", numeric: true, cell: ({ ran }) => tick(ran), key: ({ ran }) => Number(ran) },
    { title: parts, numeric: true, cell: (row) => meter(row.parts), key: (row) => share(row.parts) },
    { title: "Not run", numeric: true, cell: (row) => number(left(row)), key: left },
  ];
  return { node: el("div", "page", tablePanel("Functions", REPORT.functions, columns, { column: 4, down: true })) };
}

/** @param {Why} why */
function behind(why) {
  return `${number(why.behind)}${why.more ? "+" : ""}`;
}

/** @returns {View} */
function gapsPage() {
  /** @type {Column<CoverageReport["gaps"][number]>[]} */
  const columns = [
    ...NAME_AND_PLACE,
    {
      title: "Why not covered",
      cell: ({ obstacle }) => el("span", {}, obstacle.phrase, el("small", "faint", ADVICE[obstacle.reason])),
      key: ({ obstacle }) => obstacle.phrase,
    },
    { title: "Blocks behind", numeric: true, cell: (gap) => behind(gap.obstacle), key: (gap) => gap.obstacle.behind },
  ];
  const table = tablePanel("Branches that went only one way", REPORT.gaps, columns, { column: 3, down: true });
  return { node: el("div", "page", table) };
}

/**
 * @param {string} title
 * @param {string} text
 */
function quoted(title, text) {
  return [el("h3", {}, title), el("pre", { tabindex: 0 }, text || el("i", "faint", "empty"))];
}

/**
 * @param {Case | null} given
 * @param {string | null} fault
 */
function caseParts(given, fault) {
  return [
    ...(given ? quoted(`Input, ${plural(given.bytes, "byte")}`, given.input) : []),
    ...(given?.args.length ? quoted("Arguments, one a line", given.args.join("\n")) : []),
    ...(fault ? quoted("Fault", fault) : []),
  ];
}

/** @param {Defect["stacks"][number]} stack */
function stackParts({ what, frames }) {
  const rows = frames.map((frame) =>
    el(
      "li",
      frame.under_test ? "" : "faint",
      el("code", {}, frame.function ?? "??"),
      " ",
      codeLink(whereIs(frame), !frame.line),
    ),
  );
  const rest = rows.splice(FRAMES_SHOWN);
  const summary = el("summary", {}, plural(rest.length, "more frame"));
  return [
    el("h3", {}, what ? `Stack when ${what}` : "Stack"),
    el("ol", { class: "stack", start: 0 }, rows),
    rest.length > 0 && el("details", {}, summary, el("ol", { class: "stack", start: FRAMES_SHOWN }, rest)),
  ];
}

/** @returns {View} */
function defectsPage() {
  const panels = REPORT.defects.map((defect) => {
    const { kind, place, detail, stacks, path, accepted } = defect;
    const acceptance = accepted !== null && el("p", "why", el("b", {}, "Accepted"), accepted && `: ${accepted}`);
    const input = el("div", {}, caseParts(defect.case, defect.fault), path && el("p", "faint", el("code", {}, path)));
    const body = el(
      "div",
      "halves",
      el("div", {}, detail && el("p", {}, detail), acceptance, stacks.flatMap(stackParts)),
      input,
    );
    const title = place.function ? `${kind} in ${place.function}` : kind;
    return fill(panel(title, codeLink(whereIs(place), !place.line), body), { class: "panel defect", tabindex: -1 }, []);
  });
  return { node: el("div", "page", panels), enter: ([index]) => panels[Number(index)]?.focus() };
}

/** @returns {View} */
function testsPage() {
  const node = el("div", "page");
  /** @type {Column<(typeof TESTS)[number]>[]} */
  const columns = [
    { title: "Test", cell: ({ name, href }) => el("a", { href }, name), key: ({ name }) => name },
    {
      title: "Input",
      cell: (test) => el("code", "clipped", test.case.input.slice(0, 200)),
      key: (test) => test.case.input,
    },
    { title: "Expects", cell: ({ expected }) => expected.split("\n", 1)[0], key: ({ expected }) => expected },
    { title: "Bytes", numeric: true, cell: (test) => number(test.case.bytes), key: (test) => test.case.bytes },
  ];
  if (REPORT.suites.length > 1)
    columns.push({ title: "Suite", cell: (test) => test.suite.name, key: (test) => test.suite.name });
  const table = tablePanel("Tests", TESTS, columns, { column: 0, down: false });
  const enter = (/** @type {string[]} */ rest) => {
    const test = TESTS.find(({ href }) => href === address("tests", ...rest));
    if (!test) return replace(node, table);
    const halves = [caseParts(test.case, test.fault), quoted("Expected", test.expected)].map((half) =>
      el("div", {}, half),
    );
    replace(node, panel(test.name, el("a", { href: "#tests" }, "All tests"), el("div", "halves", halves)));
  };
  return { node, enter };
}
