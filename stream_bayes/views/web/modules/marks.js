// What a history chart draws besides its lines: rules, episodes, change points and anomalies.
import { guide, guides } from "#chart";
import { idOf, tick } from "#format";

const DAY = 86400;
const MOST_LABELLED = 3; // of a kind; more labels would hide each other

const distinct = (values) => [...new Set(values)];

export const truthsOf = (model, picked) =>
  distinct(picked.map(({ key }) => model.truths[key[0]] ?? model.truth)).filter(Number.isFinite);

/** The lines of the rules that watch any of these series. */
export const linesOf = (model, picked) =>
  model.lines.filter(({ source }) => !source || picked.some(({ key }) => key[0] === source));

/** The events in sight, each with its `start`, where it was `found` and its `end`. */
export function eventsOf({ axis, picked }, [from, to]) {
  const at = (time, step) => {
    if (axis.kind === "step" || time === null) return axis.kind === "step" ? step : null;
    return axis.kind === "number" ? time / DAY : time;
  };
  const placed = (event) => {
    const found = at(event.time, event.step);
    const end = event.open ? Infinity : (at(event.end_time, event.end_step) ?? found);
    return { ...event, found, start: at(event.began_time, event.began) ?? found, end };
  };
  const events = picked.flatMap((series) => series.events.map(placed));
  return events.filter(({ start, end }) => start !== null && start <= to && end >= from);
}

/** ECharts' series. `place` turns a position into the value that the x axis takes. */
export function marksOf(theme, { model, picked, events, stretch: [from, to], place }) {
  const of = (kind) => events.filter((event) => event.kind === kind);
  const labelled = (kind, text) => (of(kind).length <= MOST_LABELLED ? text : "");
  const dots = (kind, symbol, color) => ({
    id: kind,
    type: "scatter",
    data: of(kind).map(({ found, mean }) => [place(found), mean]),
    symbol,
    symbolSize: theme.size,
    itemStyle: { color, opacity: 1, borderColor: theme.card },
    silent: true,
    z: 6,
  });
  const area = ({ start, end }) =>
    [Math.max(start, from), Math.min(end, to)].map((x) => ({ xAxis: place(x) }));
  const across = [
    ...linesOf(model, picked).map(({ value, side }) =>
      guide(theme, { yAxis: value }, `alert ${side} ${tick(value, model)}`, theme.grave),
    ),
    ...truthsOf(model, picked).map((yAxis) =>
      guide(theme, { yAxis }, "true value", theme.ink, "insideEndTop"),
    ),
    ...of("change").map(({ start }) =>
      guide(theme, { xAxis: place(start) }, labelled("change", "change"), theme.soft, "end"),
    ),
  ];
  // Their episodes overlap, and the shades add up.
  const alerting = distinct(of("alert").map(idOf));
  const episodes = {
    silent: true,
    itemStyle: { color: theme.grave, opacity: 0.13 / Math.max(alerting.length, 1) },
    data: of("alert").map(area),
  };
  return [
    { ...guides(across), id: "guides", markArea: episodes },
    dots("alert", "triangle", theme.grave),
    dots("anomaly", "diamond", theme.ink),
  ];
}
