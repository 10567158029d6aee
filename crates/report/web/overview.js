// The first page: totals, plots, and the tree of files.

/** @typedef {{name: string, totals: Totals, children: Map<string, Entry>, unit?: Unit, open: boolean}} Entry */
/** @typedef {{entry: Entry, depth: number}} TreeRow */

/** With more files than this, folders start closed. */
const MOST_OPEN_FILES = 200;

/**
 * @param {string} name
 * @returns {Entry}
 */
function newEntry(name) {
  const totals = Object.fromEntries(ALL_MEASURES.map(([measure]) => [measure, { covered: 0, total: 0 }]));
  const open = REPORT.units.length <= MOST_OPEN_FILES;
  return { name, totals: /** @type {Totals} */ (totals), children: new Map(), open };
}

function fileTree() {
  const root = newEntry("");
  for (const unit of REPORT.units) {
    let entry = root;
    const names = unit.isModule
      ? [`${unit.path} (machine code)`]
      : (shortPath(unit.path).match(/[^/]*\/|[^/]+/g) ?? []);
    for (const name of names) {
      const child = entry.children.get(name) ?? newEntry(name);
      entry.children.set(name, child);
      entry = child;
      for (const [measure] of MEASURES) {
        entry.totals[measure].covered += unit.totals[measure].covered;
        entry.totals[measure].total += unit.totals[measure].total;
      }
    }
    entry.unit = unit;
  }
  root.children.forEach(joinLoneFolders);
  return root;
}

/** @param {Entry} folder */
function joinLoneFolders(folder) {
  folder.children.forEach(joinLoneFolders);
  const [only] = folder.children.values();
  if (folder.children.size === 1 && !only.unit) {
    folder.name += only.name;
    folder.children = only.children;
  }
}

/**
 * A filter looks into closed folders too.
 * @param {Entry} folder
 * @param {(a: TreeRow, b: TreeRow) => number} order
 * @param {string} filter
 * @returns {TreeRow[]}
 */
function treeRows(folder, order, filter, depth = 0) {
  const rows = [...folder.children.values()].map((entry) => ({ entry, depth })).sort(order);
  return rows.flatMap((row) => {
    const { unit, open } = row.entry;
    if (unit) return shortPath(unit.path).toLowerCase().includes(filter) ? [row] : [];
    const inside = open || filter ? treeRows(row.entry, order, filter, depth + 1) : [];
    return inside.length || !filter ? [row, ...inside] : [];
  });
}

function filesPanel() {
  const [root, filter] = [fileTree(), searchBox("Filter files")];
  /** @type {Map<Entry, HTMLElement>} */
  const names = new Map();
  const name = (/** @type {TreeRow} */ { entry, depth }) => {
    const toggle = () => {
      entry.open = !entry.open;
      table.draw();
      names.get(entry)?.focus();
    };
    const node = entry.unit
      ? el("a", { class: "file", href: address("code", entry.unit.path) }, entry.name)
      : button(entry.name, toggle, { class: "folder", "aria-expanded": String(entry.open || filter.value !== "") });
    node.style.marginLeft = `${depth * 20}px`;
    names.set(entry, node);
    return node;
  };
  /** @type {Column<TreeRow>[]} */
  const columns = MEASURES.map(([measure, title]) => ({
    title,
    numeric: true,
    cell: ({ entry }) => meter(entry.totals[measure]),
    key: ({ entry }) => share(entry.totals[measure]),
  }));
  columns.unshift({
    title: "Name",
    cell: name,
    key: ({ entry }) => `${entry.unit ? 1 : 0}${entry.name.toLowerCase()}`,
  });
  /** @type {{node: HTMLElement, draw(): void}} */
  const table = sortedTable(columns, (order, text) => treeRows(root, order, text), filter, { column: 0, down: false });
  return panel("Files", filter, table.node, REPORT.folder && el("p", "caption", `In ${REPORT.folder}`));
}

/** @returns {View} */
function overview() {
  const cards = MEASURES.map(([measure, title]) => {
    const count = REPORT.totals[measure];
    const figures = el("span", "faint", `${number(count.covered)} of ${number(count.total)}`);
    return el("div", "card", el("h2", {}, title), el("b", {}, percent(count)), bar(count), figures);
  });
  if (REPORT.defects.length) {
    const open = REPORT.defects.filter(({ accepted }) => accepted === null);
    const kinds = [...new Set(open.map(({ kind }) => kind))];
    if (open.length < REPORT.defects.length) kinds.push(`${number(REPORT.defects.length - open.length)} accepted`);
    const count = el("b", {}, number(open.length));
    cards.push(
      el(
        "div",
        open.length ? "card alarm" : "card",
        el("h2", {}, el("a", { href: "#defects" }, "Defects")),
        count,
        el("span", "faint", kinds.join(", ")),
      ),
    );
  }
  const node = el(
    "div",
    "page",
    REPORT.base !== null && el("p", "notice", `Only the lines that changed since ${REPORT.base} count.`),
    el("div", "cards", cards),
    REPORT.suites.filter(({ timeline }) => timeline.length).map(plotPanel),
    REPORT.units.length ? filesPanel() : el("p", "notice", "No code was measured."),
    el(
      "footer",
      {},
      [...REPORT.remarks, `Made by probity ${REPORT.version}.`].map((remark) => el("p", {}, remark)),
    ),
  );
  return { node };
}
