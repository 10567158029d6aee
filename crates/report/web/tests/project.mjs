// A temporary folder with a small program, whose names and output are all awkward.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { copyFileSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";

const PROBITY = process.env.PROBITY ?? resolve(import.meta.dirname, "../../../../target/debug/probity");
const SOURCE = join(import.meta.dirname, "shop.c");
export const AWKWARD = `lib/<img src=x> & "100%" #é.c`;

/**
 * The first line of the program that holds this text.
 * @param {string} text
 */
export function lineOf(text) {
  const lines = readFileSync(SOURCE, "utf8").split("\n");
  return 1 + lines.findIndex((line) => line.includes(text));
}

export class Project {
  constructor() {
    this.folder = realpathSync(mkdtempSync(join(tmpdir(), "report-")));
    process.on("exit", () => rmSync(this.folder, { recursive: true }));
    copyFileSync(SOURCE, this.path("shop.c"));
    mkdirSync(this.path("lib"));
    writeFileSync(
      this.path(AWKWARD),
      "\ufeffint share(int total, int ways) {\r\n    return total / ways; /* \u202e */\r\n}\r\n",
    );
  }

  /** @param {string} name */
  path(name) {
    return join(this.folder, name);
  }

  /** @param {string} name */
  read(name) {
    return readFileSync(this.path(name), "utf8");
  }

  /**
   * Gives what the program prints.
   * @param {string} program
   * @param {string[]} args
   */
  run(program, args, status = 0) {
    const ended = spawnSync(program, args, { cwd: this.folder, encoding: "utf8", input: "" });
    assert.ifError(ended.error);
    assert.equal(ended.status, status, ended.stdout + ended.stderr);
    return ended.stdout;
  }

  /** @param {string} words */
  probity(words, status = 0) {
    return this.run(PROBITY, words.split(" "), status);
  }

  /** @param {string} compiler With its options. */
  build(compiler) {
    const [program, ...args] = compiler.split(" ");
    this.run(program === "probity" ? PROBITY : program, [...args, "shop.c", AWKWARD, "-o", "shop"]);
    return this;
  }

  /** The program has one defect, a division by zero. */
  generate() {
    this.probity("gen --max-runs 5000 --jobs 1 -- ./shop", 1);
    return this;
  }
}
