// Other people's readers must find in each format what probity says is there. pycobertura and junitparser are on PATH.

import Ajv from "ajv";
import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { AWKWARD, Project, lineOf } from "./project.mjs";

const project = new Project().build("gcc -g").generate();
const { totals } = JSON.parse(project.probity("report --format json"));

test("pycobertura finds the lines, the branches and the source", () => {
  project.probity("report -o coverage.xml");
  const { files, total } = JSON.parse(project.run("pycobertura", ["show", "--format", "json", "coverage.xml"]));
  assert.equal(total.Stmts, totals.lines.total);
  assert.deepEqual(
    files.map((/** @type {Record<string, string>} */ file) => [file.Filename, file.Missing]),
    [
      ["shop.c", `~${lineOf("if (verbose")}, ${lineOf("chatter")}`],
      [AWKWARD, ""],
    ],
  );
  assert.match(project.run("pycobertura", ["show", "--format", "html", "coverage.xml"]), /total \/ ways/);
});

test("SARIF fits its schema, and leads to the defect's line", () => {
  const schema = createRequire(import.meta.url)("@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json");
  const validate = new Ajv({ schemaId: "auto", validateSchema: false, meta: false }).compile(schema);
  project.probity("accept division-by-zero-share-1 --reason known");
  const log = JSON.parse(project.probity("report --format sarif"));
  project.probity("accept division-by-zero-share-1 --undo");
  assert.ok(validate(log), JSON.stringify(validate.errors));
  const [{ results, originalUriBaseIds }] = log.runs;
  assert.equal(results.length, 1);
  const { artifactLocation, region } = results[0].locations[0].physicalLocation;
  const url = new URL(artifactLocation.uri, originalUriBaseIds[artifactLocation.uriBaseId].uri);
  assert.deepEqual(
    [results[0].ruleId, fileURLToPath(url), region.startLine],
    ["division-by-zero", project.path(AWKWARD), 2],
  );
  assert.equal(results[0].stacks[0].frames[1].location.logicalLocations[0].name, "main");
  assert.equal(project.read(results[0].properties.input).slice(0, 3), "<i>");
  assert.equal(results[0].suppressions[0].justification, "known");
  results[0].level = "grave";
  assert.ok(!validate(log));
});

test("genhtml finds the same totals in lcov", () => {
  project.probity("report -o coverage.info");
  const summary = project.run("genhtml", ["--branch-coverage", "coverage.info", "-o", "pages"]);
  for (const measure of ["lines", "functions", "branches"]) {
    assert.ok(summary.includes(`${totals[measure].covered} of ${totals[measure].total} ${measure}`), summary);
  }
});

test("junitparser tells a passing replay from a failing one", () => {
  project.probity("test --junit passing.xml");
  project.run("junitparser", ["verify", "passing.xml"]);
  project.probity("test --program /bin/false --junit failing.xml", 1);
  project.run("junitparser", ["verify", "failing.xml"], 1);
  // Merging counts the cases afresh.
  const merged = project.run("junitparser", ["merge", "failing.xml", "-"]);
  const { tests, defects } = JSON.parse(project.read("probity-suite/summary.json"));
  assert.match(merged, new RegExp(`<testsuites tests="${tests + defects.length}" failures="${tests}"`));
  assert.ok(merged.includes("apples &lt;b&gt;bold"), merged);
});
