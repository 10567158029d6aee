// Reads the report's data, and answers questions about it.

/** @param {string} id */
function readJson(id) {
  return JSON.parse(document.getElementById(id)?.textContent ?? "");
}

/** @type {CoverageReport} */
const REPORT = readJson("report");
const UNITS = new Map(REPORT.units.map((unit, index) => [unit.path, index]));
const TESTS = REPORT.suites.flatMap((suite, index) =>
  suite.tests.map((test) => ({ ...test, suite, href: address("tests", index, test.name) })),
);
/** The tests of which it is known what they reach. */
const TRACED_TESTS = TESTS.filter(({ name, suite }) => Object.hasOwn(suite.reach.tests, name));
/** @type {[Measure, string][]} */
const ALL_MEASURES = [
  ["lines", "Lines"],
  ["functions", "Functions"],
  ["branches", "Branches"],
  ["blocks", "Blocks"],
  ["statements", "Statements"],
  ["conditions", "Conditions"],
  ["mcdc", "MC/DC"],
];
const MEASURES = ALL_MEASURES.filter(([measure]) => REPORT.totals[measure].total);
/** @type {Record<string, string | undefined>} */
const ADVICE = {
  independent: "Try other arguments, --args, --env or --file.",
  "needs-failure": "Try gen --faults.",
  unmodelled: "Try gen --inputs.",
  infeasible: "It may be dead code.",
  "gave-up": "Try gen --inputs or --grammar.",
  solved: "See the defects.",
  untried: "Try a longer --time.",
};

/** @param {...(string | number)} parts */
function address(...parts) {
  return `#${parts.map(encodeURIComponent).join("/")}`;
}

/** @param {string} path */
function shortPath(path) {
  return path.startsWith(REPORT.folder) ? path.slice(REPORT.folder.length) : path;
}

/**
 * @param {At} at
 * @param {boolean} [isAddress]
 */
function placeText([path, key], isAddress = REPORT.units[UNITS.get(path) ?? -1]?.isModule) {
  return isAddress ? `${path}+0x${key.toString(16)}` : `${shortPath(path)}:${key}`;
}

/**
 * A link to the code, or plain text if the report does not hold it.
 * @param {At} at
 * @param {boolean} [isAddress]
 */
function codeLink([path, key], isAddress) {
  const text = placeText([path, key], isAddress);
  return UNITS.has(path) ? el("a", { href: address("code", path, key) }, text) : el("span", "faint", text);
}

/**
 * @param {Place} place
 * @returns {At}
 */
function whereIs({ file, line, module, offset }) {
  return file && line ? [file, line] : [module ?? "", offset];
}

/**
 * How many of the sorted values are at most `value`.
 * @param {number[]} sorted
 * @param {number} value
 */
function rank(sorted, value) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] <= value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * The tests that run a line, or the block that holds an address.
 * @param {Unit} unit
 * @param {number} key
 */
function testsReaching({ path, isModule }, key) {
  return TRACED_TESTS.filter(({ name, fault, suite: { reach } }) => {
    const groups = reach.places[isModule ? "modules" : "files"];
    if (!Object.hasOwn(groups, path)) return false;
    const { first, keys } = groups[path];
    const index = rank(keys, key) - 1;
    if (index < 0 || (!isModule && keys[index] !== key)) return false;
    return (fault ? [reach.tests[name]] : [reach.tests[name], reach.all]).some((set) => rank(set, first + index) % 2);
  });
}

/**
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => number} rowOf
 */
function byRow(items, rowOf) {
  /** @type {Map<number, Item[]>} */
  const rows = new Map();
  for (const item of items) {
    if (!rows.get(rowOf(item))?.push(item)) rows.set(rowOf(item), [item]);
  }
  return rows;
}

/** One file's or module's rows, and what is known of each. */
class Code {
  /** @param {number} index */
  constructor(index) {
    /** @type {Listing} */
    const listing = readJson(`listing-${index}`);
    this.listing = listing;
    this.unit = REPORT.units[index];
    this.isMachine = listing.addresses.length > 0;
    this.text = listing.text.replace(/^\ufeff/, "").split(/\r\n?|\n/);
    if (!this.text.at(-1)) this.text.pop();
    this.length = Math.max(this.text.length, listing.marks.length, 1);
    this.jumps = byRow(listing.jumps, ([row]) => row);
    this.outcomes = byRow(listing.outcomes, ([row]) => row);
    this.decisions = byRow(listing.decisions, ({ line }) => line);
    this.changed = listing.changed.flat();
    const own = REPORT.defects.filter(({ place }) => whereIs(place)[0] === this.unit.path);
    this.defects = byRow(own, ({ place }) => this.rowAt(whereIs(place)[1]));
  }

  /**
   * The line or address of a row; 0 if it has none.
   * @param {number} row
   */
  keyAt(row) {
    return this.isMachine ? (this.unit.isModule ? this.listing.addresses : this.listing.lines)[row - 1] : row;
  }

  /**
   * The first of the rows that are nearest to a line or address, and not after it.
   * @param {number} key
   */
  rowAt(key) {
    if (!this.isMachine) return Math.min(Math.max(key, 1), this.length);
    let best = 0;
    for (let row = 1; row <= this.length; row++) {
      if (this.listing.marks[row - 1] === " " || this.keyAt(row) > key) continue;
      if (!best || this.keyAt(row) > this.keyAt(best)) best = row;
    }
    return best || 1;
  }

  /**
   * @param {number} row
   * @returns {Branching[]}
   */
  branchesAt(row) {
    const jumps = (this.jumps.get(row) ?? []).map(([, site, jumped, fell, why]) => ({
      title: `Jump at 0x${site.toString(16)}`,
      outcomes: [
        { label: "jumps", count: jumped },
        { label: "falls through", count: fell },
      ],
      why,
    }));
    const outcomes = this.outcomes.get(row)?.map(([, label, seen]) => ({ label, count: Number(seen) }));
    return outcomes ? [...jumps, { title: "", outcomes, why: null }] : jumps;
  }

  /**
   * How many of a row's branch outcomes were seen, and how many of its conditions shown independent.
   * @param {number} row
   * @returns {Count[]}
   */
  countsAt(row) {
    const outcomes = this.branchesAt(row).flatMap((branch) => branch.outcomes.map(({ count }) => count > 0));
    const conditions = (this.decisions.get(row) ?? []).flatMap((decision) => decision.conditions);
    const independent = conditions.filter(({ constant }) => !constant).map((condition) => condition.independent);
    return [outcomes, independent].map((all) => ({ covered: all.filter(Boolean).length, total: all.length }));
  }

  /**
   * @param {number} row
   * @returns {keyof typeof STATES}
   */
  stateAt(row) {
    const mark = this.listing.marks[row - 1];
    if (mark === "-") return "missed";
    if (mark === "?") return "unmeasured";
    if (this.jumps.has(row) || this.outcomes.has(row) || this.decisions.has(row)) {
      const counts = this.countsAt(row);
      if (counts.some(({ covered, total }) => covered < total)) {
        return mark === "+" || counts.some(({ covered }) => covered) ? "partial" : "missed";
      }
      return "ran";
    }
    return mark === "+" ? "ran" : "plain";
  }
}
