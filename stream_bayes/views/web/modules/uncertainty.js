// How the interval has narrowed, over the same stretch as the history.
import { extent, frameOf, widthOf } from "#axes";
import { axisOf, Chart, lineOf } from "#chart";
import { capital, intervalOf, tick } from "#format";
import { html } from "#html";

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
  const [only, other] = view.picked;
  const reason = only?.lower === null && !other ? capital(intervalOf(model, only)) : "No interval";
  const title = "Width of the 95% interval";
  return html`<section id="uncertainty">
    <h3>${title}</h3>
    ${
      most > 0
        ? html`<${Chart} draw=${draw} aria-label=${title} />`
        : html`<p class="chart empty">${reason}.</p>`
    }
  </section>`;
}
