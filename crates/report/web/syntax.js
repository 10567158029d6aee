// Colours the comments, strings, numbers and keywords of C and the languages that look like it.

const KEYWORDS = new Set(
  `auto bool break case catch char class const continue default delete do double else enum extern false float fn for func
  goto if impl inline int let long loop match mut namespace new nullptr private pub public return self short signed sizeof
  static struct switch template this throw true try typedef union unsafe unsigned use using void volatile while`.split(
    /\s+/,
  ),
);
const TOKEN = /(\/\/.*|\/\*.*?(?:\*\/|$))|("(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.\w*)')|(\b\d\w*)|(^\s*#\s*\w+)|(\w+)/g;
const MACHINE_TOKEN = /(;.*)|(^\S.*)|(\b\d\w*)|(^\s+\w+)/g;
/** The rest of a longer row is left out. */
const LONGEST_ROW = 2000;

/** Remembers which rows start inside a comment, so that any row can be coloured by itself. */
class Syntax {
  /** @param {Code} code */
  constructor({ text, isMachine }) {
    this.text = text;
    this.isMachine = isMachine;
    this.startsInComment = [false];
  }

  /**
   * A row's pieces, each with its class or the empty string, and whether it ends inside a comment.
   * @param {number} index
   */
  split(index) {
    const whole = this.text[index] ?? "";
    const opening = this.startsInComment[index] ? "/*" : "";
    const line = opening + whole;
    /** @type {[string, string][]} */
    const pieces = [];
    let [done, endsInComment] = [opening.length, false];
    for (const match of line.matchAll(this.isMachine ? MACHINE_TOKEN : TOKEN)) {
      const [token, comment, string, numeral, directive] = match;
      endsInComment = token.startsWith("/*") && !token.slice(2).endsWith("*/");
      const isKeyword = directive || KEYWORDS.has(token);
      const kind = comment ? "comment" : string ? "string" : numeral ? "numeral" : isKeyword ? "keyword" : "";
      if (!kind) continue;
      const start = Math.max(match.index, done);
      pieces.push([line.slice(done, start), ""], [line.slice(start, (done = match.index + token.length)), kind]);
    }
    pieces.push([line.slice(done), ""]);
    return { pieces, endsInComment };
  }

  /** @param {number} row */
  nodes(row) {
    const known = this.startsInComment;
    while (known.length < row) {
      const before = known.length - 1;
      const mayChange = !this.isMachine && this.text[before]?.includes(known[before] ? "*/" : "/*");
      known.push(mayChange ? this.split(before).endsInComment : known[before]);
    }
    if (this.text[row - 1]?.length > LONGEST_ROW) return [`${this.text[row - 1].slice(0, LONGEST_ROW)}…`];
    return this.split(row - 1).pieces.map(([text, kind]) => (kind ? el("span", kind, text) : text));
  }
}
