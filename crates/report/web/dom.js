// Builds elements. Every string enters the page here, as a text node, so none can become markup.

/** Characters that could hide, or reorder what is around them. */
const HIDDEN = /[^\P{Cc}\t\n]|[\u061c\u200b-\u200f\u2028-\u202e\u2060-\u206f\ufeff]/gu;
const NUMBERS = new Intl.NumberFormat("en");

/** @param {string} text */
function visible(text) {
  return text.replace(HIDDEN, (character) => `\\u{${character.charCodeAt(0).toString(16)}}`);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Record<string, string | number | false>} attributes Those that are false are left out.
 * @param {(Child | Child[])[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) element.setAttribute(name, String(value));
  }
  for (const child of children.flat()) {
    if (child) element.append(typeof child === "string" ? visible(child) : child);
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Record<string, string | number | false>} attributes A string is the class.
 * @param {...(Child | Child[])} children
 */
function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  return fill(node, typeof attributes === "string" ? { class: attributes || false } : attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Record<string, string | number>} attributes
 * @param {...(Child | Child[])} children
 */
function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @param {Element} parent
 * @param {...(Child | Child[])} children
 */
function replace(parent, ...children) {
  parent.replaceChildren();
  fill(parent, {}, children);
}

/**
 * @param {Child | Child[]} label
 * @param {() => void} action
 * @param {Record<string, string | number | false>} attributes
 */
function button(label, action, attributes = {}) {
  const node = el("button", { type: "button", ...attributes }, label);
  node.addEventListener("click", action);
  return node;
}

/** @param {string} label */
function searchBox(label) {
  return el("input", { type: "search", placeholder: label, "aria-label": label, spellcheck: "false" });
}

/**
 * @param {string} title
 * @param {Child} tools
 * @param {...(Child | Child[])} children
 */
function panel(title, tools, ...children) {
  return el("section", "panel", el("header", {}, el("h2", {}, title), tools), ...children);
}

/** @param {number} value */
function number(value) {
  return NUMBERS.format(value);
}

/**
 * @param {number} count
 * @param {string} noun
 */
function plural(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * Rounded down, so that 100% means all.
 * @param {Count} count
 */
function percent({ covered, total }) {
  return `${(Math.floor((covered * 1000) / total) / 10).toFixed(1)}%`;
}

/**
 * What has nothing to cover sorts last.
 * @param {Count} count
 */
function share({ covered, total }) {
  return total ? covered / total : 2;
}

/** @param {Count} count */
function bar(count) {
  const done = el("span", share(count) >= 0.8 ? "good" : share(count) >= 0.5 ? "fair" : "poor");
  done.style.width = percent(count);
  return el("span", { class: "bar", "aria-hidden": "true" }, done);
}

/** @param {Count} count */
function meter(count) {
  if (!count.total) return el("span", "faint", "–");
  const figures = el("span", "faint", `${number(count.covered)}/${number(count.total)}`);
  return el("span", "meter", el("b", {}, percent(count)), figures, bar(count));
}

/** @param {boolean} done */
function tick(done) {
  return el("span", { class: done ? "yes" : "no", role: "img", "aria-label": done ? "yes" : "no" }, done ? "✓" : "✗");
}
