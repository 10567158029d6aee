// A table that sorts by any column, and draws a long list a part at a time.

const ROWS_AT_ONCE = 400;

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {(order: (a: Row, b: Row) => number, filter: string) => Row[]} arrange The rows to show, in order.
 * @param {HTMLInputElement} filter
 * @param {{column: number, down: boolean}} sorting The first order.
 */
function sortedTable(columns, arrange, filter, { column, down }) {
  const body = el("tbody");
  let limit = ROWS_AT_ONCE;
  const more = button("", () => draw((limit *= 4)), { class: "more" });
  const headings = columns.map(({ title, numeric }, index) => {
    const sort = () => {
      [column, down] = [index, column === index && !down];
      draw();
    };
    return el("th", { scope: "col", class: numeric ? "numeric" : false }, button(title, sort));
  });

  function draw(most = limit) {
    const { key } = columns[column];
    const order = (/** @type {Row} */ a, /** @type {Row} */ b) => Number(key(a) > key(b)) - Number(key(a) < key(b));
    const rows = arrange((a, b) => (down ? order(b, a) : order(a, b)), filter.value.toLowerCase());
    const cells = (/** @type {Row} */ row) => columns.map((it) => el("td", it.numeric ? "numeric" : "", it.cell(row)));
    const nothing = el("tr", {}, el("td", { colspan: columns.length, class: "empty" }, "Nothing matches."));
    replace(body, rows.length ? rows.slice(0, most).map((row) => el("tr", {}, cells(row))) : nothing);
    headings.forEach((heading, index) => {
      heading.ariaSort = index === column ? (down ? "descending" : "ascending") : null;
    });
    more.hidden = rows.length <= most;
    replace(more, `Show more (${number(rows.length - most)} left)`);
  }

  filter.addEventListener("input", () => draw());
  draw();
  return { node: el("div", "table", el("table", {}, el("thead", {}, el("tr", {}, headings)), body), more), draw };
}

/**
 * A panel with a flat table and a box that filters it.
 * @template Row
 * @param {string} title
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 * @param {{column: number, down: boolean}} sorting
 */
function tablePanel(title, rows, columns, sorting) {
  const filter = searchBox("Filter");
  const words = columns.filter(({ numeric }) => !numeric);
  const fits = (/** @type {Row} */ row, /** @type {string} */ text) =>
    words.some((column) => (column.text?.(row) ?? String(column.key(row))).toLowerCase().includes(text));
  const table = sortedTable(
    columns,
    (order, text) => rows.filter((row) => fits(row, text)).sort(order),
    filter,
    sorting,
  );
  return panel(title, filter, table.node);
}
