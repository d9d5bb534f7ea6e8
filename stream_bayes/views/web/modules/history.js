// The estimate and its interval as the rows came in, and the width of that interval.
import { render } from "preact";
import { useRef } from "preact/hooks";
import { axisOf, Chart, Swatch } from "#chart";
import { capital, estimateOf, idOf, moment, nameOf, printable, tick, whole } from "#format";
import { html } from "#html";
import { eventsOf, linesOf, marksOf, truthsOf } from "#marks";
import { recordsOf } from "#stored";
import { stretchOf, Zoomable, ZoomButtons } from "#zoom";

const MOST_BANDS = 6;
const MOST_DOTS = 15;
const NEAR = 3; // a rule's line is brought into sight from this many heights of the chart away

const widthOf = ({ lower, upper }) => (lower === null || upper === null ? Infinity : upper - lower);

function extent(values) {
  const widen = ([low, high], value) => [Math.min(low, value), Math.max(high, value)];
  return values.filter(Number.isFinite).reduce(widen, [Infinity, -Infinity]);
}

/** What both charts need: each series' points, and the x axis. */
function frameOf(view, question) {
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
  const xAxis = (theme, width) => {
    const margin = log ? 0 : (to - from) / 100 || (kind === "moment" ? 60 : 1);
    const options = {
      type: kind === "moment" ? "time" : log ? "log" : "value",
      name: printable(label) + (log ? ", on a log scale" : ""),
      min: scale * (log ? from / 1.05 : from - margin),
      max: scale * (log ? to * 1.05 : to + margin),
      splitNumber: Math.max(Math.floor(width / theme.size / 10), 2),
      ...(kind === "step" && !log && { minInterval: 1 }),
    };
    return axisOf(theme, options, { step: whole, number: String }[kind]);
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

function yRangeOf({ view, model }, { traces, stretch, shown }, events) {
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
  const margin = 0.07 * (top - bottom || Math.abs(top) || 1);
  return [bottom >= 0 ? Math.max(bottom - margin, 0) : bottom - margin, top + margin];
}

function lineOf(theme, order, data) {
  const { color } = theme.stroke(order);
  const dotted = data.map((value, i) =>
    data.length <= MOST_DOTS || i === data.length - 1 ? { value, symbol: "circle" } : value,
  );
  const look = {
    lineStyle: theme.stroke(order),
    itemStyle: { color },
    emphasis: { disabled: true },
  };
  const dots = { symbol: "none", symbolSize: theme.size / 2, showAllSymbol: true };
  return { id: `line ${order}`, type: "line", data: dotted, z: 4, ...look, ...dots };
}

/** One outline, along the lower ends and back along the upper. An open end runs off the chart. */
function bandOf(theme, order, points, [low, high], opacity) {
  const far = 50 * (high - low);
  const clipped = (value) => Math.min(Math.max(value, low - far), high + far);
  const bounded = points.filter(({ lower, upper }) => lower !== null || upper !== null);
  const data = [
    ...bounded.map(({ x, lower }) => [x, clipped(lower ?? -Infinity)]),
    ...bounded.toReversed().map(({ x, upper }) => [x, clipped(upper ?? Infinity)]),
  ];
  const { color } = theme.stroke(order);
  const lineStyle = { color, opacity: 0.4, width: bounded.length === 1 ? 4 : 0 };
  const look = { lineStyle, areaStyle: { color, opacity }, symbol: "none", silent: true };
  return { id: `band ${order}`, type: "line", data, ...look, emphasis: { disabled: true } };
}

/** Each series' latest row at that position. */
function tooltipOf(theme, { view, model }, { traces, scale }) {
  const formatter = ([{ axisValue }]) => {
    const x = axisValue / scale;
    const where = { moment, step: (step) => `row ${whole(step)}`, number: String }[view.axis.kind];
    const element = document.createElement("div");
    const lines = view.picked.map((series, order) => {
      const point = traces[order].findLast((each) => each.x * scale <= axisValue);
      return (
        point &&
        html`<p><${Swatch} order=${order} />
          ${nameOf(model, series)}: ${estimateOf(model, point)}</p>`
      );
    });
    render(html`<b>${where(x)}</b>${lines}`, element);
    return element;
  };
  const look = { backgroundColor: theme.card, borderColor: theme.line, className: "tooltip" };
  const textStyle = { color: theme.ink, fontSize: theme.size };
  return { trigger: "axis", confine: true, transitionDuration: 0, formatter, textStyle, ...look };
}

function Legend({ view, model, events }) {
  const has = (kind) => events.some((event) => event.kind === kind);
  const lasting = events.some(({ kind, start, end }) => kind === "alert" && end > start);
  const open = events.some((event) => event.open);
  return html`<ul class="legend">
    ${view.picked.map(
      (series, order) => html`<li key=${idOf(series)} class="series"><${Swatch} order=${order} />
        ${nameOf(model, series)}${!series.history && " (no room for its history)"}</li>`,
    )}
    ${has("alert") && html`<li><span class="fired">▲</span> alert fired</li>`}
    ${lasting && html`<li><span class="episode"></span>alert ${open ? "still " : ""}open</li>`}
    ${has("change") && html`<li><span class="began"></span>where a change began</li>`}
    ${has("anomaly") && html`<li>◆ anomaly</li>`}
  </ul>`;
}

export function History({ live, ...shared }) {
  const { view, model, question, ask } = shared;
  const chart = useRef();
  const frame = frameOf(view, question);
  const { traces, shown, all, stretch, scale } = frame;
  const events = eventsOf(view, stretch);
  const banded = traces.length <= MOST_BANDS;
  const place = (x) => x * scale;
  const draw = (theme, width) => {
    const range = yRangeOf(shared, frame, events);
    const placed = shown.map((points) => points.map((point) => ({ ...point, x: place(point.x) })));
    const opacity = placed.length < 4 ? 0.2 : 0.1;
    const bands = banded ? placed : [];
    return {
      xAxis: frame.xAxis(theme, width),
      yAxis: axisOf(theme, { min: range[0], max: range[1] }, (value) => tick(value, model)),
      tooltip: tooltipOf(theme, shared, frame),
      series: [
        ...bands.map((points, order) => bandOf(theme, order, points, range, opacity)),
        ...placed.map((points, order) =>
          lineOf(
            theme,
            order,
            points.map((p) => [p.x, p.mean]),
          ),
        ),
        ...marksOf(theme, { model, picked: view.picked, events, stretch, place }),
      ],
    };
  };
  const [gap] = extent(traces.map((points) => points.at(-1)?.x - points.at(-2)?.x));
  const valueAt = (pixel) => chart.current.convertFromPixel({ xAxisIndex: 0 }, pixel) / scale;
  const title = `${capital(model.quantity)}${banded ? ", with its 95% interval" : ""}`;
  return html`<section id="history" tabindex="-1">
    <div class="bar">
      <h3>${title}</h3>
      <${ZoomButtons} kind=${view.axis.kind} span=${all[1] - all[0]} gap=${gap} live=${live}
        question=${question} ask=${ask} />
    </div>
    ${
      shown.flat().some(({ mean }) => mean !== null)
        ? html`<${Zoomable} stretch=${stretch} whole=${all} valueAt=${valueAt} ask=${ask}>
            <${Chart} draw=${draw} chart=${chart} aria-label=${title} />
          <//>`
        : html`<p class="chart empty">Nothing to draw here.</p>`
    }
    <${Legend} view=${view} model=${model} events=${events} />
  </section>`;
}

export function Uncertainty({ view, model, question }) {
  const { shown, scale, xAxis } = frameOf(view, question);
  const known = (point) => widthOf(point) > 0 && widthOf(point) < Infinity;
  const lines = shown.map((points) => points.filter(known).map((p) => [p.x * scale, widthOf(p)]));
  const [least, most] = extent(lines.flat().map(([, width]) => width));
  const draw = (theme, width) => ({
    xAxis: xAxis(theme, width),
    yAxis: axisOf(theme, most > 30 * least ? { type: "log" } : { min: 0 }, (y) => tick(y, model)),
    series: lines.map((data, order) => lineOf(theme, order, data)),
  });
  const title = "Width of the 95% interval";
  return html`<section id="uncertainty">
    <h3>${title}</h3>
    ${
      most > 0
        ? html`<${Chart} draw=${draw} aria-label=${title} />`
        : html`<p class="chart empty">No interval to draw.</p>`
    }
  </section>`;
}
