// The state of the run and its sources: the bar that stays in sight, and the counts of rows.
import { counted, duration, moment, nameOf, printable, whole } from "#format";
import { html } from "#html";

// In seconds. The bar states the fact well before any rule on the source would page someone.
const QUIET = 10;
const ONLY_BAD = 3;
const OUTCOMES = {
  read: "Read",
  used: "Used",
  missing: "Missing",
  refused: "Refused",
  filtered: "Filtered out",
};

/** What is wrong with a live source, if anything, and how grave that is. */
function faultOf({ state, last_row_at: row, last_good_row_at: good }, { now, started }) {
  if (state === "disconnected") return ["Disconnected", "grave"];
  const tone = state === "ok" ? "warning" : "grave";
  const quiet = now - (row ?? started);
  if (state === "silent" || quiet > QUIET) return [`No rows for ${duration(quiet)}`, tone];
  const bad = row !== null && row > (good ?? 0) && now - (good ?? started) > ONLY_BAD;
  return state === "unusable" || bad ? ["Only bad rows are coming", tone] : null;
}

function goodRowOf(time) {
  return time === null ? "no good row yet" : `last good row at ${moment(time)}`;
}

function statesOf(feed, connected) {
  const live = feed?.sources.filter(({ health }) => health) ?? [];
  const latest = Math.max(...live.map(({ health }) => health.last_good_row_at)) || null;
  if (connected === false) {
    const since = live.length ? `; ${goodRowOf(latest)}` : "";
    return [
      [`The run does not answer, so this page is out of date${since}. Reconnecting…`, "grave"],
    ];
  }
  const faults = live.flatMap(({ name, health }) => {
    const [fault, tone] = faultOf(health, feed) ?? [];
    const subject = feed.sources.length > 1 ? `${printable(name)}: ` : "";
    return fault ? [[`${subject}${fault}; ${goodRowOf(health.last_good_row_at)}`, tone]] : [];
  });
  if (!connected) return live.length ? [[`Saved at ${moment(feed.now)}`, "plain"], ...faults] : [];
  if (faults.length) return faults;
  return [latest ? ["Live", "good"] : [live.length ? "Waiting for rows" : "Running", "plain"]];
}

function OpenAlerts({ view, chart }) {
  const count = view.models.reduce((sum, model) => sum + model.alerts, 0);
  if (!count) {
    return (
      view.models.some(({ watched }) => watched) &&
      html`<span class="state good">No open alerts</span>`
    );
  }
  const names = [...new Set(view.alerts.map((alert) => nameOf(view.models[alert.model], alert)))];
  const show = () => chart(view.alerts[0].model, view.alerts[0]);
  return html`<button id="open-alerts" class="state grave" onClick=${show}>
    ${counted(count, "open alert")}: ${names.slice(0, 3).join(", ")}${names.length > 3 && ", …"}
  </button>`;
}

const totalOf = ({ sources }, name) => sources.reduce((sum, source) => sum + source[name], 0);

export function StatusBar({ view, feed, connected, chart }) {
  const facts = [];
  if (feed?.sources.length) {
    facts.push(`${counted(totalOf(feed, "used"), "row")} used`);
    const spoilt = ["missing", "refused"].filter((name) => totalOf(feed, name));
    facts.push(...spoilt.map((name) => `${whole(totalOf(feed, name))} ${name}`));
  }
  const states = statesOf(feed, connected);
  if (states[0]?.[1] !== "warning" && connected && feed.speed >= 0.5)
    facts.push(`${whole(feed.speed)} a second`);
  const state = ([text, tone]) => html`<span class="feed state ${tone}">${text}</span>`;
  return html`<header id="status">
    ${states.map(state)}
    <span role="status" class="alerts">
      ${view && html`<${OpenAlerts} view=${view} chart=${chart} />`}
    </span>
    <span class="note">${facts.join(", ")}</span>
  </header>`;
}

function columnsOf(feed) {
  const counter = (name) => (source) => {
    const percent = Number(((100 * source[name]) / source.read).toPrecision(3));
    return whole(source[name]) + (percent > 0 && percent < 100 ? ` (${percent}%)` : "");
  };
  const columns = Object.entries(OUTCOMES).map(([name, heading]) => [heading, counter(name)]);
  const lastGood = ({ health }) =>
    health?.last_good_row_at ? moment(health.last_good_row_at) : "–";
  return feed.now ? [...columns, ["Last good row", lastGood]] : columns;
}

function notesOf(feed) {
  const notes = [];
  if (totalOf(feed, "missing")) notes.push("A missing row had no value.");
  if (totalOf(feed, "refused")) {
    notes.push("A refused row had a value that cannot be, and is in the rejects file.");
  }
  if (feed.lag) notes.push(`The latest rows took ${whole(1000 * feed.lag)} ms to pass through.`);
  if (feed.checkpointAge)
    notes.push(`The run saved its state ${duration(feed.checkpointAge)} ago.`);
  return notes.join(" ");
}

export function Counts({ feed }) {
  const columns = columnsOf(feed);
  const row = (source) => html`<tr>
    <td class="text">${printable(source.name)}</td>
    ${columns.map(([, cell]) => html`<td class="number">${cell(source)}</td>`)}
  </tr>`;
  return html`<section id="counts">
    <h3>Rows from each source</h3>
    <div class="scroll"><table>
      <thead><tr>
        <th scope="col">Source</th>
        ${columns.map(([heading]) => html`<th scope="col" class="number">${heading}</th>`)}
      </tr></thead>
      <tbody>${feed.sources.map(row)}</tbody>
    </table></div>
    <p class="note">${notesOf(feed)}</p>
  </section>`;
}
