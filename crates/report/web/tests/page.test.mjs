// The HTML report in headless Chromium, which is CHROMIUM or else on PATH. It opens only files, and is kept offline.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync, rmSync, writeFileSync } from "node:fs";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";
import { AWKWARD, Project, lineOf } from "./project.mjs";

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
  ],
});
const page = await browser.newPage({ offline: true });
/** @type {string[]} */
const complaints = [];
page.on("pageerror", (error) => complaints.push(error.message));
page.on("console", (message) => complaints.push(message.text()));
page.on("request", (request) => /^file:.*\.html/.test(request.url()) || complaints.push(request.url()));
after(() => browser.close());

let reports = 0;
const plain = new Project().build("gcc -g").generate();

/**
 * Writes a report, opens it, and follows these links.
 * @param {Project} project
 * @param {string[]} links
 */
async function open(project, links = [], options = "") {
  const name = `report-${++reports}.html`;
  project.probity(`report -o ${name}${options}`);
  await page.goto(pathToFileURL(project.path(name)).href);
  for (const link of links) await follow(link);
}

/**
 * Does something that shows another page, and waits for that.
 * @param {() => Promise<unknown>} action
 */
async function turn(action) {
  const before = await page.locator("main > *").elementHandle();
  await action();
  await page.waitForFunction((node) => !node?.isConnected, before);
}

/** @param {string} name */
function follow(name) {
  return turn(() => page.getByRole("link", { name }).first().click());
}

/** @param {string} selector */
function texts(selector) {
  return page.locator(selector).allTextContents();
}

/** @param {string} selector */
async function text(selector) {
  return (await texts(selector)).join("\n");
}

/**
 * A test after which the page must have raised no error, loaded nothing, and made no element of the program's text.
 * @param {string} name
 * @param {() => Promise<void>} body
 */
function pageTest(name, body) {
  test(name, async () => {
    await body();
    assert.deepEqual(complaints.splice(0), []);
    assert.equal(await page.locator("img, pre b, pre i:not(.faint)").count(), 0);
  });
}

/**
 * The tests that the page names for each line must be those that print its word.
 * @param {Project} project
 */
async function checkReach(project) {
  const tests = readdirSync(project.path("probity-suite/expected")).sort();
  for (const word of ["apples", "fruit", "done"]) {
    await page.click(`#row-${lineOf(`puts("${word}`)}`);
    const printing = tests.filter((name) => project.read(`probity-suite/expected/${name}`).includes(word));
    assert.ok(printing.length > 0 && printing.length < tests.length);
    assert.deepEqual(await texts(".reaching a"), printing);
  }
  await page.click(`#row-${lineOf("int main")}`);
  assert.deepEqual(await texts(".reaching a"), tests);
}

pageTest("the overview has the totals, a tree that sorts, folds and filters, and the plot", async () => {
  await open(plain);
  const { totals } = JSON.parse(plain.probity("report --format json"));
  const figures = ["lines", "functions", "branches", "blocks"].map(
    (it) => `${totals[it].covered} of ${totals[it].total}`,
  );
  assert.deepEqual(await texts(".card .faint"), [...figures, "division-by-zero"]);
  const names = () => texts("tbody td:first-child");
  assert.deepEqual(await names(), ["lib/", AWKWARD.slice(4), "shop.c"]);
  await page.getByRole("button", { name: "Lines" }).press("Enter");
  assert.deepEqual(await names(), ["shop.c", "lib/", AWKWARD.slice(4)]);
  await page.getByRole("button", { name: "lib/" }).press("Enter");
  assert.deepEqual(await names(), ["shop.c", "lib/"]);
  await page.keyboard.type("/100%");
  assert.deepEqual(await names(), ["lib/", AWKWARD.slice(4)]);
  const [runs, edges] = plain.read("probity-suite/timeline.txt").trim().split(" ").at(-1)?.split(":") ?? [];
  assert.ok(Number(runs) > 0 && Number(runs) <= 5000);
  assert.match((await page.getAttribute(".plot", "aria-label")) ?? "", new RegExp(`^${edges} edges after`));
});

pageTest("source is shown whole, with symbols for marks, reasons and tests", async () => {
  await open(plain, ["shop.c"]);
  assert.equal(`${await text(".row .text")}\n`, plain.read("shop.c"));
  const marks = await texts(".row .mark");
  assert.deepEqual(
    ["#include", "if (verbose", "chatter", "fruit"].map((it) => marks[lineOf(it) - 1]),
    ["", "◐", "✗", "✓"],
  );
  assert.match(await text("[aria-selected]"), /if \(verbose\)branches 1\/2/);
  assert.match(await text("aside"), /Why not: does not depend on input/);
  await checkReach(plain);
  await page.click(`#row-${lineOf(`puts("apples`)}`);
  await turn(() => page.click(".reaching a"));
  assert.match(await text("pre"), /apples <b>bold<\/b>/);
});

pageTest("the keyboard alone reaches a gap, and a defect with its stack and input", async () => {
  await open(plain);
  await page.keyboard.type("jjj");
  await turn(() => page.keyboard.press("Enter"));
  await page.keyboard.type("n");
  assert.match(await text("[aria-selected]"), /chatter/);
  await page.keyboard.press("End");
  await page.keyboard.type("k");
  assert.match(await text("[aria-selected]"), /return 0/);
  await turn(() => page.keyboard.type("4"));
  assert.deepEqual(await texts(".stack li"), [`share ${AWKWARD}:2`, `main shop.c:${lineOf("return share")}`]);
  assert.match(await text("pre"), /^<i>/);
  await page.keyboard.press("Tab");
  await turn(() => page.keyboard.press("Enter"));
  assert.equal(await text("[aria-selected]"), "2✓    return total / ways; /* \\u{202e} */! division-by-zero");
});

pageTest("a list is filtered by a place as it is shown", async () => {
  await open(plain, ["Functions"]);
  await page.getByPlaceholder("Filter").fill(`shop.c:${lineOf("int main")}`);
  assert.deepEqual(await texts("tbody td:first-child"), ["main"]);
});

pageTest("an accepted defect raises no alarm", async () => {
  plain.probity("accept division-by-zero-share-1");
  await open(plain);
  plain.probity("accept division-by-zero-share-1 --undo");
  assert.deepEqual(await texts(".card.alarm"), []);
  assert.equal(await text(".card:last-child"), "Defects01 accepted");
});

pageTest("the theme follows the system until it is switched", async () => {
  const isDark = () => page.evaluate(() => parseInt(getComputedStyle(document.body).backgroundColor.slice(4)) < 128);
  await open(plain);
  assert.equal(await isDark(), false);
  await page.emulateMedia({ colorScheme: "dark" });
  assert.equal(await isDark(), true);
  await page.keyboard.type("t");
  assert.equal(await isDark(), false);
});

pageTest("source probes add MC/DC, and what each condition still needs", async () => {
  const project = new Project().build("probity cc --mcdc gcc").generate();
  await open(project, ["shop.c"]);
  await checkReach(project);
  project.run("sh", ["-c", "printf az | ./shop"]);
  await open(project, ["shop.c"], " probity-cov");
  await page.click(`#row-${lineOf("size > 'm'")}`);
  assert.match(await text("[aria-selected]"), /MC\/DC 0\/2/);
  assert.deepEqual(await texts("aside .why"), [
    "c1 false needs F-: it never had this value.",
    "c2 false needs TF: it never had this value.",
  ]);
});

pageTest("a stripped program is disassembled, and without it its blocks are listed", async () => {
  const project = new Project().build("gcc -s").generate();
  await open(project, ["machine code"]);
  assert.match(await text(".row.missed"), /; "chatter"[^]*call .*; puts/);
  await page.getByText('; "apples').click();
  const [name] = await texts(".reaching a");
  assert.match(project.read(`probity-suite/expected/${name}`), /apples/);
  await follow("Defects");
  await follow("shop+0x");
  assert.match(await text("[aria-selected]"), /idiv.*division-by-zero/);
  rmSync(project.path("shop"));
  await open(project, ["machine code"]);
  assert.match(await text(".notice, .row.partial"), /not found[^]*conditional jump/);
});

pageTest("a lost source file is disassembled, and a long one is drawn only near the window", async () => {
  const project = new Project();
  writeFileSync(project.path("shop.c"), `/*${"\nfiller".repeat(100_000)}*/\n${project.read("shop.c")}`);
  project.build("gcc -g").probity("cov --counts -- ./shop");
  rmSync(project.path(AWKWARD));
  await open(project, ["<img"]);
  assert.match(await text(".notice, .row"), /not found[^]*; line 2[^]*idiv/);
  await turn(() => page.goBack());
  await follow("shop.c");
  assert.match(await text("[aria-selected]"), /^100012◐.*verbose.*1×/);
  assert.ok((await page.locator(".row").count()) < 500);
  await page.keyboard.type("/50000\n");
  assert.equal(await text("[aria-selected] .comment"), "filler");
  const box = await page.locator("[aria-selected]").boundingBox();
  assert.ok(box && box.y > 100 && box.y < 700);
});
