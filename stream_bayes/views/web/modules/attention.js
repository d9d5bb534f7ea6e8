// What the reader should know first, of every model: open alerts, and then findings.
import { outcomeOf, startOf } from "#events";
import { counted, estimateOf, idOf, nameOf, printable, whenOf, whole } from "#format";
import { html } from "#html";

const MOST_SHOWN = 4;

/** The first few items, and the others a click away. */
function Folded({ items, noun, children }) {
  const rest = items.slice(MOST_SHOWN);
  return html`
    <ul>${items.slice(0, MOST_SHOWN)}</ul>
    ${
      rest.length > 0 &&
      html`<details>
      <summary>${counted(rest.length, `more ${noun}`)}</summary>
      <ul>${rest}</ul>
    </details>`
    }
    ${children}`;
}

function Subject({ view, about, chart }) {
  const model = view.models[about.model];
  const several = view.models.length > 1;
  if (!about.key) return several && html`<b>${printable(model.name)}: </b>`;
  return html`<button class="name" onClick=${() => chart(about.model, about)}>
    ${several && `${printable(model.name)}, `}${nameOf(model, about)}</button>${": "}`;
}

function Alert({ view, alert, chart }) {
  const model = view.models[alert.model];
  const since = alert.step === null ? "" : `, since ${whenOf(model, alert.time, alert.step)}`;
  return html`<li class="alert">
    <span class="tag grave">Open</span>
    <span><${Subject} view=${view} about=${alert} chart=${chart} />
      <b>${printable(alert.rule)}</b>${`${since}. `}
      ${`The ${model.quantity} is now ${estimateOf(model, alert.now)}.`}
      ${alert.words && html`<span class="note">When it opened: ${printable(alert.words)}.</span>`}
    </span>
  </li>`;
}

/** What follows a finding's text: the time of its event, or its estimate. */
function endingOf(model, { event, now }) {
  if (now) return ` ${estimateOf(model, now)}`;
  if (!event) return "";
  const outcome = event.kind !== "change" && outcomeOf(model, event);
  return ` ${startOf(model, event)}${outcome ? `. ${outcome}` : ""}`;
}

function Finding({ view, finding, chart }) {
  const { topic, tone, text, lines } = finding;
  const model = view.models[finding.model];
  return html`<li>
    <span class="tag ${tone}">${topic}</span>
    <span>
      ${lines?.map((line) => html`<span class="line">${`${line} `}</span>`)}
      ${model && html`<${Subject} view=${view} about=${finding} chart=${chart} />`}
      <span class=${lines && "verdict"}>${printable(text)}${endingOf(model, finding)}.</span>
    </span>
  </li>`;
}

export function Attention({ view, chart, open }) {
  const shared = { view, chart };
  const alerts = view.alerts.map((alert) => {
    const key = [alert.model, idOf(alert), alert.rule].join();
    return html`<${Alert} key=${key} alert=${alert} ...${shared} />`;
  });
  const findings = view.findings.map(
    (finding) => html`<${Finding} finding=${finding} ...${shared} />`,
  );
  const unlisted = view.models.map((model, place) => {
    const listed = view.alerts.filter((alert) => alert.model === place).length;
    return (
      listed < model.alerts &&
      html`<button onClick=${() => open(place)}>
        See all ${whole(model.alerts)} in the table${model.name && ` of ${printable(model.name)}`}
      </button>`
    );
  });
  return html`<section id="attention" tabindex="-1" aria-label="What needs attention"
      class=${alerts.length ? "grave" : ""} hidden=${!alerts.length && !findings.length}>
    <${Folded} items=${alerts} noun="open alert">${unlisted}<//>
    <${Folded} items=${findings} noun="finding" />
  </section>`;
}
