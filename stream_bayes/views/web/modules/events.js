// Alerts, change points and anomalies: in words, and as a table.
import {
  capital,
  counted,
  duration,
  figure,
  idOf,
  nameOf,
  printable,
  whenOf,
  whole,
} from "#format";
import { html } from "#html";
import { Table } from "#table";

/** When it started. A change is found some rows after it begins. */
export const startOf = (model, event) =>
  event.began === null
    ? whenOf(model, event.time, event.step)
    : whenOf(model, event.began_time, event.began);

function whatOf({ kind, rule }) {
  return kind === "alert" ? `Alert: ${printable(rule)}` : capital(kind);
}

export function outcomeOf(model, event) {
  if (event.open) return html`<span class="tag grave">Open</span>`;
  if (event.began !== null) return `Found at ${whenOf(model, event.time, event.step)}`;
  if (event.kind === "anomaly") return event.words ?? "";
  if (event.kind !== "alert" || model.passing.includes(event.rule)) return "";
  if (!model.watched) return "It may still be open: the file does not say";
  if (event.end_step === null) return "Its end is not on record";
  const length =
    event.end_time > event.time
      ? duration(event.end_time - event.time)
      : counted(event.end_step - event.step, "row");
  return `Ended at ${whenOf(model, event.end_time, event.end_step)}, after ${length}`;
}

export function EventTable({ view, model, question, ask, chart }) {
  const column = (id, heading, cell, style = "text") => ({ id, meta: { heading, cell, style } });
  const name = (event) => html`<button class="name">${nameOf(model, event)}</button>`;
  const columns = [
    column("name", printable(model.keyedBy), name),
    column("what", "What", whatOf),
    column("start", "Began", (event) => startOf(model, event), "when"),
    column("outcome", "Outcome", (event) => outcomeOf(model, event), "when"),
    column("mean", `${capital(model.quantity)} then`, ({ mean }) => figure(mean, model), "number"),
  ];
  const missing = model.dropped + model.events - (view.holds?.events ?? model.events);
  return html`<section id="events" tabindex="-1">
    <div class="bar">
      <h3>What happened, newest first</h3>
      ${question.search && html`<span class="note">Only for names that match the search.</span>`}
    </div>
    <${Table} label="events" columns=${columns} listing=${view.events} asked=${view.asked}
      idOf=${(event) => [idOf(event), event.kind, event.rule, event.step].join()}
      onRow=${(event) => chart(view.model, event)} onPage=${(events) => ask({ events })} />
    ${
      missing > 0 &&
      html`<p class="note">
      ${whole(missing)} earlier events are not kept here. A file sink gets them all.
    </p>`
    }
  </section>`;
}
