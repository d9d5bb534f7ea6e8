// The estimate and its interval as the rows came in.
import { render } from "preact";
import { useRef } from "preact/hooks";
import { extent, frameOf, yRangeOf } from "#axes";
import { axisOf, Chart, lineOf, Swatch } from "#chart";
import { capital, estimateOf, idOf, moment, nameOf, tick, whole } from "#format";
import { html } from "#html";
import { eventsOf, marksOf } from "#marks";
import { Zoomable, ZoomButtons } from "#zoom";

const MOST_BANDS = 6;
const MOST_MARKS = 300;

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

function Legend({ view, model, events, unmarked }) {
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
    ${unmarked > 0 && html`<li>Zoom in to see ${whole(unmarked)} earlier marks.</li>`}
  </ul>`;
}

export function History({ live, ...shared }) {
  const { view, model, question, ask } = shared;
  const chart = useRef();
  const frame = frameOf(view, question);
  const { traces, shown, all, stretch, scale } = frame;
  const inSight = eventsOf(view, stretch);
  const events = inSight.sort((a, b) => b.end - a.end || 0).slice(0, MOST_MARKS);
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
  const earlier = (points) => points.findLast(({ x }) => x < points.at(-1).x);
  const [gap] = extent(traces.map((points) => points.at(-1)?.x - earlier(points)?.x));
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
    <${Legend} ...${shared} events=${events} unmarked=${inSight.length - events.length} />
  </section>`;
}
