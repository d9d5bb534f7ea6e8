// How likely each value is: the latest posterior and, for a single series, some earlier ones.
import { axisOf, Chart, colourOf, guide, guides } from "#chart";
import { counted, tick } from "#format";
import { html } from "#html";
import { linesOf, truthsOf } from "#marks";

/** Each has its series' `order`, and an `age` that is 0 for the latest. */
function curvesOf(picked) {
  return picked.flatMap(({ densities }, order) => {
    const drawn = (densities ?? []).slice(picked.length > 1 ? -1 : 0);
    return drawn.map((curve, i) => ({ ...curve, order, age: 1 - (i + 1) / drawn.length }));
  });
}

const opacityOf = ({ age }) => (age ? 0.7 - 0.55 * age : 1);

function nameOf({ step, age }) {
  if (!step) return "before any row";
  return `${age ? "" : "latest, "}after ${counted(step, "row")}`;
}

function seriesOf(theme, curve) {
  const { from, to, unit, heights, step, order, age } = curve;
  const stroke = theme.stroke(order);
  const color = step ? stroke.color : theme.soft;
  return {
    type: "line",
    name: nameOf(curve),
    data: heights.map((height, i) => [
      from + ((to - from) * i) / (heights.length - 1),
      height * unit,
    ]),
    smooth: true,
    symbol: "none",
    silent: true,
    lineStyle: {
      ...stroke,
      color,
      opacity: opacityOf(curve),
      width: stroke.width * (age ? 0.7 : 1.2),
    },
    ...(!age && { areaStyle: { color, opacity: 0.18 } }),
  };
}

export function Density({ view: { picked }, model }) {
  const curves = curvesOf(picked);
  const draw = (theme, width) => {
    const posteriors = curves.filter(({ step }) => step);
    const peak = Math.max(...posteriors.map(({ unit, heights }) => unit * Math.max(...heights)));
    const x = {
      name: model.quantity,
      min: Math.min(...curves.map(({ from }) => from)),
      max: Math.max(...curves.map(({ to }) => to)),
      splitNumber: Math.max(Math.floor(width / theme.size / 8), 3),
    };
    const across = [
      ...linesOf(model, picked).map(({ value }) => [value, "alert", theme.grave]),
      ...truthsOf(model, picked).map((value) => [value, "true value", theme.ink]),
    ].map(([xAxis, text, color]) => guide(theme, { xAxis }, text, color, "end"));
    return {
      xAxis: axisOf(theme, x, (value) => tick(value, model)),
      yAxis: { show: false, min: 0, max: 1.05 * peak },
      series: [...curves.map((curve) => seriesOf(theme, curve)), guides(across)],
    };
  };
  const swatch = (curve) => ({
    color: curve.step ? colourOf(curve.order) : "var(--soft)",
    opacity: opacityOf(curve),
  });
  const absent = picked.some(({ densities }) => densities === undefined)
    ? "This report had no room for it."
    : "Too little data to draw.";
  const title = "How likely each value is";
  return html`<section id="density">
    <h3>${title}</h3>
    ${
      curves.length
        ? html`<${Chart} draw=${draw} aria-label=${title} />`
        : html`<p class="chart empty">${absent}</p>`
    }
    <ul class="legend" hidden=${picked.length > 1}>
      ${curves
        .toReversed()
        .map(
          (curve) =>
            html`<li><span class="swatch" style=${swatch(curve)}></span>${nameOf(curve)}</li>`,
        )}
    </ul>
  </section>`;
}
