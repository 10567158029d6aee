// The plot of how coverage grew while `gen` searched. A suite's searches follow one another along the axis.

const PLOT = { width: 1120, height: 150, left: 56, right: 28, top: 12, bottom: 28 };
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 2 });

/**
 * Round values from 0 to at least `most`.
 * @param {number} most
 */
function ticks(most) {
  const power = 10 ** Math.floor(Math.log10(most / 4));
  const step = ([1, 2, 5].find((factor) => factor * power * 5 >= most) ?? 10) * power;
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, index) => index * step);
}

/**
 * @param {Suite["timeline"]} searches
 * @param {"seconds" | "runs"} axis
 */
function drawPlot(searches, axis) {
  let end = 0;
  const curves = searches.map((samples) => {
    const start = end;
    end += samples.at(-1)?.[axis] ?? 0;
    return samples.map((sample) => ({ at: start + (sample[axis] ?? 0), edges: sample.edges }));
  });
  const points = curves.flat();
  const levels = ticks(Math.max(4, ...points.map(({ edges }) => edges)));
  const [span, floor] = [Math.max(end, axis === "runs" ? 4 : 0.04), PLOT.height - PLOT.bottom];
  const x = (/** @type {number} */ at) => PLOT.left + (at / span) * (PLOT.width - PLOT.left - PLOT.right);
  const y = (/** @type {number} */ edges) => floor - (edges / levels[levels.length - 1]) * (floor - PLOT.top);
  const label = (/** @type {number} */ at) => `${COMPACT.format(at)}${axis === "runs" ? " runs" : " s"}`;
  const line = `M${x(0)} ${floor}${points.map(({ at, edges }) => `H${x(at)}V${y(edges)}`).join("")}`;
  const last = points[points.length - 1];
  return svg(
    "svg",
    {
      class: "plot",
      viewBox: `0 0 ${PLOT.width} ${PLOT.height}`,
      role: "img",
      "aria-label": `${plural(last.edges, "edge")} after ${label(end)}`,
    },
    levels.flatMap((level) => [
      svg("path", { class: "grid", d: `M${x(0)} ${y(level)}H${x(span)}` }),
      svg("text", { x: x(0) - 10, y: y(level) + 4, "text-anchor": "end" }, number(level)),
    ]),
    ticks(span)
      .filter((at) => at <= span)
      .map((at) => svg("text", { x: x(at), y: floor + 20, "text-anchor": "middle" }, label(at))),
    svg("path", { class: "area", d: `${line}V${floor}Z` }),
    curves.slice(1).map(([{ at }]) => svg("path", { class: "restart", d: `M${x(at)} ${PLOT.top}V${floor}` })),
    svg("path", { class: "curve", d: line }),
    points.map((point) =>
      svg(
        "circle",
        { class: point === last ? "last" : "", cx: x(point.at), cy: y(point.edges), r: 4 },
        svg("title", {}, `${plural(point.edges, "edge")} after ${label(point.at)}`),
      ),
    ),
  );
}

/** @param {Suite} suite */
function plotPanel({ name, timeline }) {
  const isTimed = timeline.flat().every(({ seconds }) => seconds !== null);
  const frame = el("div", "frame", drawPlot(timeline, isTimed ? "seconds" : "runs"));
  const choice = el("select", { "aria-label": "Axis" }, el("option", { value: "seconds" }, "By time"));
  choice.append(el("option", { value: "runs" }, "By runs"));
  choice.addEventListener("change", () =>
    replace(frame, drawPlot(timeline, choice.value === "runs" ? "runs" : "seconds")),
  );
  const restarts = timeline.length > 1 ? " A dashed line marks each later run of gen." : "";
  const caption = el(
    "p",
    "caption",
    `Edges of the control-flow graph that the search for ${name} had reached.${restarts}`,
  );
  return panel("Coverage over time", isTimed && choice, frame, caption);
}
