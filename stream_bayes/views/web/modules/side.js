// The charted series' latest intervals, on one scale.
import { colourOf } from "#chart";
import { figure, idOf, intervalOf, linedUp, nameOf } from "#format";
import { html } from "#html";

export function SideBySide({ view: { picked }, model }) {
  const ends = picked
    .flatMap(({ lower, mean, upper }) => [lower, mean, upper])
    .filter(Number.isFinite);
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  // Known figures keep clear of the edges, which are for intervals with an open end.
  const percent = (value) => (high > low ? 4 + (92 * (value - low)) / (high - low) : 50);
  const decimals = linedUp(picked);
  const rows = picked.map((series, order) => {
    const { lower, mean, upper } = series;
    const [left, right] = [
      lower === null ? 0 : percent(lower),
      upper === null ? 100 : percent(upper),
    ];
    const bar = { left: `${left}%`, width: `${right - left}%` };
    return html`<li key=${idOf(series)}>
      <span class="label">${nameOf(model, series)}</span>
      <span class="track" style=${{ color: colourOf(order) }}>
        ${(lower !== null || upper !== null) && html`<span class="interval" style=${bar}></span>`}
        ${mean !== null && html`<span class="dot" style=${{ left: `${percent(mean)}%` }}></span>`}
      </span>
      <span class="figures">
        <b>${figure(mean, model, decimals(series))}</b>
        ${` (${intervalOf(model, series, decimals(series))})`}
      </span>
    </li>`;
  });
  return html`<section id="side">
    <h3>Side by side, with 95% intervals</h3>
    <ul>${rows}</ul>
    ${picked.length < 2 && html`<p class="note">Tick rows of the table to compare them.</p>`}
  </section>`;
}
