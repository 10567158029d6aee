// One file's source, or a module's machine code, with its marks.
//
// Rows have one height and come in sheets. Of a long listing only the sheets near the window are drawn.

const ROW_HEIGHT = 20;
const SHEET_ROWS = 100;
/** A listing up to this long is drawn whole, so that the browser can search and print it. */
const MOST_DRAWN_ROWS = 2000;
const MAP_CELLS = 300;

/**
 * @param {Code} code
 * @param {Syntax} syntax
 * @param {number} row
 */
function drawRow(code, syntax, row) {
  const [state, [branches, conditions]] = [code.stateAt(row), code.countsAt(row)];
  const chip = (/** @type {string} */ name, /** @type {Count} */ { covered, total }) =>
    total > 0 && el("span", covered < total ? "chip open" : "chip", `${name} ${covered}/${total}`);
  const site = code.listing.addresses[row - 1];
  const count = code.listing.counts[row];
  return el(
    "div",
    { class: `row ${state}`, id: `row-${row}`, role: "option" },
    el(
      "span",
      rank(code.changed, row) % 2 ? "place changed" : "place",
      code.isMachine ? site > 0 && site.toString(16) : String(row),
    ),
    el(
      "span",
      { class: "mark", role: "img", "aria-label": state !== "plain" && STATES[state].words },
      STATES[state].symbol,
    ),
    el("span", "text", syntax.nodes(row)),
    el(
      "span",
      "chips",
      (code.defects.get(row) ?? []).map(({ kind }) => el("span", "chip alarm", `! ${kind}`)),
      chip("branches", branches),
      chip("MC/DC", conditions),
      count !== undefined && el("span", "faint", `${number(count)}×`),
    ),
  );
}

/**
 * A strip beside the listing that shows where the gaps are. The longer a stroke, the less is covered there.
 * @param {Code} code
 */
function drawMap(code) {
  const cells = Math.min(MAP_CELLS, code.length);
  const strokes = Array.from({ length: cells }, (_, cell) => {
    const rows = { ran: 0, partial: 0, missed: 0, unmeasured: 0, plain: 0 };
    const [start, end] = [cell, cell + 1].map((edge) => Math.floor((edge * code.length) / cells));
    for (let row = start + 1; row <= end; row++) rows[code.stateAt(row)]++;
    const width = (rows.missed + rows.partial / 2) / (rows.missed + rows.partial + rows.ran);
    return width > 0 && svg("rect", { class: rows.missed ? "missed" : "partial", y: cell, width, height: 1 });
  });
  return svg(
    "svg",
    { class: "map", viewBox: `0 0 1 ${cells}`, preserveAspectRatio: "none", "aria-hidden": "true" },
    strokes,
  );
}

class ListingView {
  /** @param {number} index */
  constructor(index) {
    const code = new Code(index);
    this.code = code;
    this.syntax = new Syntax(code);
    this.row = 0;
    this.sheets = Array.from({ length: Math.ceil(code.length / SHEET_ROWS) }, (_, sheet) => {
      const node = el("div", { class: "sheet", role: "none" });
      node.style.height = `${Math.min(SHEET_ROWS, code.length - sheet * SHEET_ROWS) * ROW_HEIGHT}px`;
      return node;
    });
    this.rows = el("div", { class: "rows", role: "listbox", tabindex: 0, "aria-label": "Code" }, this.sheets);
    const digits = code.isMachine
      ? code.listing.addresses.reduce((a, b) => Math.max(a, b)).toString(16)
      : `${code.length}`;
    this.rows.style.setProperty("--digits", String(digits.length));
    this.details = el("aside", { "aria-label": "The selected row" });
    this.find = searchBox(code.unit.isModule ? "Find text or an address" : "Find text or a line");
    const map = el("div", "strip", drawMap(code));
    const warning = code.listing.warning && el("p", "notice", code.listing.warning);
    this.node = el("div", "listing", this.toolbar(), warning, el("div", "split", this.rows, map, this.details));

    new ResizeObserver(() => this.draw()).observe(this.rows);
    this.rows.addEventListener("scroll", () => this.draw());
    this.rows.addEventListener("click", ({ target }) => {
      const row = target instanceof Element && target.closest(".row");
      if (row) this.select(Number(row.id.slice("row-".length)));
    });
    map.addEventListener("click", ({ clientY }) => {
      const { top, height } = map.getBoundingClientRect();
      this.select(Math.ceil(((clientY - top) / height) * code.length), true);
    });
    this.find.addEventListener("input", () => this.find.setCustomValidity(""));
    this.find.addEventListener("keydown", ({ key, shiftKey }) => {
      if (key === "Enter") this.search(shiftKey ? -1 : 1);
      if (key === "Escape") this.rows.focus();
    });
  }

  toolbar() {
    const { path, totals } = this.code.unit;
    const figures = MEASURES.filter(([measure]) => totals[measure].total).map(([measure, title]) =>
      el("span", "figure", el("span", "faint", `${title} `), el("b", {}, percent(totals[measure]))),
    );
    const previous = button("↑", () => this.toGap(-1), { title: "Previous gap (p)", "aria-label": "Previous gap" });
    const next = button("↓ Next gap", () => this.toGap(1), { title: "Next gap (n)" });
    return el("header", {}, el("h2", {}, shortPath(path)), figures, el("span", "tools", this.find, previous, next));
  }

  draw() {
    const { scrollTop, clientHeight } = this.rows;
    const [first, last] = [scrollTop, scrollTop + clientHeight].map((y) => Math.floor(y / ROW_HEIGHT / SHEET_ROWS));
    const selected = Math.floor((this.row - 1) / SHEET_ROWS);
    this.sheets.forEach((sheet, index) => {
      const isWanted =
        this.code.length <= MOST_DRAWN_ROWS || index === selected || (index >= first - 1 && index <= last + 1);
      if (isWanted === sheet.hasChildNodes()) return;
      const length = isWanted ? Math.min(SHEET_ROWS, this.code.length - index * SHEET_ROWS) : 0;
      replace(
        sheet,
        Array.from({ length }, (_, row) => drawRow(this.code, this.syntax, index * SHEET_ROWS + row + 1)),
      );
    });
  }

  /**
   * @param {number} wanted
   * @param {boolean} centre Whether to bring it to the middle, and not just into view.
   */
  select(wanted, centre = false) {
    const { rows, code } = this;
    document.getElementById(`row-${this.row}`)?.removeAttribute("aria-selected");
    this.row = Math.min(Math.max(wanted, 1), code.length);
    const top = (this.row - 1) * ROW_HEIGHT;
    const nearest = Math.max(Math.min(rows.scrollTop, top), top + ROW_HEIGHT - rows.clientHeight);
    rows.scrollTop = centre ? top - rows.clientHeight / 2 : nearest;
    this.draw();
    document.getElementById(`row-${this.row}`)?.setAttribute("aria-selected", "true");
    rows.setAttribute("aria-activedescendant", `row-${this.row}`);
    replace(this.details, rowDetails(code, this.row));
    if (code.keyAt(this.row)) history.replaceState(null, "", address("code", code.unit.path, code.keyAt(this.row)));
  }

  /**
   * Selects the next row that fits, going round at the ends.
   * @param {1 | -1} step
   * @param {(row: number) => boolean} fits
   */
  seek(step, fits) {
    const { length } = this.code;
    for (let distance = 1; distance <= length; distance++) {
      const row = ((this.row - 1 + step * distance + length) % length) + 1;
      if (fits(row)) {
        this.select(row, true);
        return true;
      }
    }
    return false;
  }

  /**
   * A stretch of rows that never ran is one gap.
   * @param {1 | -1} step
   */
  toGap(step) {
    const { code } = this;
    return this.seek(step, (row) => {
      const state = code.stateAt(row);
      if (state !== "missed" || code.defects.has(row)) return state === "partial" || code.defects.has(row);
      let before = row - 1;
      while (before > 0 && code.stateAt(before) === "plain") before--;
      return before === 0 || code.stateAt(before) !== "missed";
    });
  }

  /** @param {1 | -1} step */
  search(step) {
    const text = this.find.value.toLowerCase();
    if ((this.code.unit.isModule ? /^0x[\da-f]+$/ : /^\d+$/).test(text)) {
      this.select(this.code.rowAt(Number(text)), true);
    } else if (!this.seek(step, (row) => this.code.text[row - 1]?.toLowerCase().includes(text))) {
      this.find.setCustomValidity("Not found");
      this.find.reportValidity();
    }
  }

  /** @param {string[]} rest */
  enter([key]) {
    if (Number(key)) this.select(this.code.rowAt(Math.floor(Number(key))), true);
    else if (!this.toGap(1)) this.select(1);
    this.rows.focus();
  }

  /** @param {string} key */
  press(key) {
    const page = Math.floor(this.rows.clientHeight / ROW_HEIGHT);
    const keys = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity };
    const step = new Map(Object.entries({ j: 1, k: -1, ...(document.activeElement === this.rows && keys) })).get(key);
    if (step) this.select(this.row + step);
    else if (key === "n" || key === "p") this.toGap(key === "n" ? 1 : -1);
    else return false;
    return true;
  }
}
