// The charted series' points, and the axes that show them.
import { axisOf } from "#chart";
import { printable, whole } from "#format";
import { linesOf, truthsOf } from "#marks";
import { recordsOf } from "#records";
import { stretchOf } from "#zoom";

const DATES = { day: "{d} {MMM}", month: "{MMM} {yyyy}" };
const NEAR = 3; // a rule's line is brought into sight from this many heights of the chart away

export const widthOf = ({ lower, upper }) =>
  lower === null || upper === null ? Infinity : upper - lower;

export function extent(values) {
  const widen = ([low, high], value) => [Math.min(low, value), Math.max(high, value)];
  return values.filter(Number.isFinite).reduce(widen, [Infinity, -Infinity]);
}

/** What both charts need: each series' points, and the x axis. */
export function frameOf(view, question) {
  const pointsOf = ({ history }) => (history ? recordsOf({ x: history.step, ...history }) : []);
  const traces = view.picked.map(pointsOf);
  const all = extent(traces.flatMap((points) => [points[0]?.x, points.at(-1)?.x]));
  const stretch = stretchOf(question, all);
  const [shortest, longest] = extent(traces.map((points) => points.at(-1)?.x));
  const { kind, label } = view.axis;
  // A short series would be squeezed into the corner beside a long one.
  const log =
    kind === "step" && longest > 10 * shortest && !question.last && question.from === null;
  const scale = kind === "moment" ? 1000 : 1;
  const [from, to] = stretch;
  const inSight = (points) =>
    points.filter(
      (_, i) => (points[i + 1] ?? points[i]).x >= from && (points[i - 1] ?? points[i]).x <= to,
    );
  const counts = kind !== "moment" && traces.flat().every(({ x }) => Number.isInteger(x));
  const xAxis = (theme, width) => {
    const margin = log ? 0 : (to - from) / 100 || (kind === "moment" ? 60 : 1);
    const options = {
      type: kind === "moment" ? "time" : log ? "log" : "value",
      name: printable(label) + (log ? ", on a log scale" : ""),
      min: scale * (log ? from / 1.05 : from - margin),
      max: scale * (log ? to * 1.05 : to + margin),
      splitNumber: Math.max(Math.floor(width / theme.size / 10), 2),
      ...(counts && !log && { minInterval: 1 }),
    };
    return axisOf(theme, options, { step: whole, number: String, moment: DATES }[kind]);
  };
  return { traces, shown: traces.map(inSight), all, stretch, scale, xAxis };
}

/** Every move of the estimate and its usual interval. The first, vague rows run off the edge. */
function rangeOf(points, [from, to]) {
  const inside = points.filter(({ x }) => x >= from && x <= to);
  const settled = (point) => point.step >= 0.03 * points.at(-1).step;
  const judged = inside.some(settled) ? inside.filter(settled) : inside;
  const widths = Float64Array.from(judged, widthOf).filter(Number.isFinite).sort();
  const usual = (point) =>
    point === points.at(-1) || widthOf(point) <= 3 * widths[widths.length >> 1];
  const bands = inside.filter(usual).flatMap(({ lower, mean, upper }) => [lower, mean, upper]);
  return extent([...bands, ...judged.map(({ mean }) => mean)]);
}

export function yRangeOf({ view, model }, { traces, stretch, shown }, events) {
  let ends = traces.flatMap((points) => rangeOf(points, stretch));
  if (!ends.some(Number.isFinite)) ends = shown.flat().map(({ mean }) => mean);
  const [low, high] = extent([
    ...ends,
    ...truthsOf(model, view.picked),
    ...events.map((e) => e.mean),
  ]);
  const reach = NEAR * (high - low || Math.abs(high) || 1);
  const lines = linesOf(model, view.picked).map(({ value }) => value);
  const fired = events.some(({ kind }) => kind === "alert");
  const near = lines.filter((value) => fired || (value > low - reach && value < high + reach));
  const [bottom, top] = extent([low, high, ...near]);
  const ceiling = model.share && top <= 1 ? 1 : Infinity;
  const margin = 0.07 * (top - bottom || Math.abs(top) || 1);
  return [
    bottom >= 0 ? Math.max(bottom - margin, 0) : bottom - margin,
    Math.min(top + margin, ceiling),
  ];
}
