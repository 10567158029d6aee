// The data that src/html writes into the page.

interface Count {
  covered: number;
  total: number;
}
type Measure = "lines" | "functions" | "blocks" | "branches" | "statements" | "conditions" | "mcdc";
type Totals = Record<Measure, Count>;
/** A file and a line, or a module and an address. */
type At = [path: string, key: number];

interface CoverageReport {
  title: string;
  version: string;
  /** The revision of `--diff`. */
  base: string | null;
  totals: Totals;
  remarks: string[];
  /** The start that the paths of all source files share. */
  folder: string;
  units: Unit[];
  functions: { name: string; at: At; parts: Count; ran: boolean }[];
  gaps: { name: string; at: At; obstacle: Why }[];
  defects: Defect[];
  suites: Suite[];
}

interface Unit {
  path: string;
  isModule: boolean;
  totals: Totals;
}

/** Rows count from 1. */
interface Listing {
  text: string;
  marks: string;
  warning: string | null;
  counts: Record<number, number | undefined>;
  jumps: [row: number, address: number, jumped: number, fell: number, why: Why | null][];
  outcomes: [row: number, label: string, seen: boolean][];
  decisions: Decision[];
  changed: [start: number, end: number][];
  addresses: number[];
  lines: number[];
}

interface Why {
  reason: string;
  phrase: string;
  behind: number;
  more: boolean;
}

interface Decision {
  line: number;
  formula: string;
  conditions: {
    text: string;
    constant: boolean;
    true: boolean;
    false: boolean;
    independent: boolean;
    needs: { value: boolean; values: string | null; reason: string }[];
  }[];
}

interface Place {
  file: string | null;
  line: number | null;
  function: string | null;
  module: string | null;
  offset: number;
}

interface Case {
  input: string;
  bytes: number;
  args: string[];
}

interface Defect {
  kind: string;
  place: Place;
  detail: string;
  fault: string | null;
  accepted: string | null;
  path: string | null;
  case: Case | null;
  stacks: { what: string; frames: (Place & { under_test: boolean })[] }[];
}

interface Test {
  name: string;
  case: Case;
  fault: string | null;
  expected: string;
}

interface Suite {
  name: string;
  tests: Test[];
  /** A set is the sorted numbers of places at which it by turns begins and ends. */
  reach: {
    places: Record<"files" | "modules", Record<string, { first: number; keys: number[] }>>;
    all: number[];
    tests: Record<string, number[]>;
  };
  timeline: { runs: number; edges: number; seconds: number | null }[][];
}

// What the scripts make of it.

type Child = Node | string | false | null | undefined;

interface Column<Row> {
  title: string;
  cell(row: Row): Child;
  key(row: Row): number | string;
  /** What a filter searches, if that is not the key. */
  text?(row: Row): string;
  numeric?: boolean;
}

interface Branching {
  title: string;
  outcomes: { label: string; count: number }[];
  why: Why | null;
}

interface View {
  node: HTMLElement;
  /** Called once it is in the page, and again when only the end of the address changes. */
  enter?(rest: string[]): void;
  /** Says whether the key meant something. */
  press?(key: string): boolean;
}
