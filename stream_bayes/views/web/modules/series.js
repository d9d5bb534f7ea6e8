// The table of every series' latest estimate, with its search, ticks and download.
import { MOST_PICKS } from "#address";
import { Swatch } from "#chart";
import { download } from "#csv";
import { capital, figure, idOf, intervalOf, linedUp, nameOf, printable, whole } from "#format";
import { html } from "#html";
import { Table } from "#table";

const FLAGS = {
  alert: ["Open alert", "grave"],
  biased: ["Biased", "grave"],
  winner: ["Winner", "good"],
  control: ["Control", ""],
  anchor: ["Trusted", ""],
  alerted: ["Had an alert", ""],
  anomaly: ["Had an anomaly", ""],
  changed: ["Changed", ""],
};

const flagsOf = (row) => row.flags.split(" ").flatMap((word) => (word ? [FLAGS[word]] : []));

function sortable(id, heading, cell, style = "number") {
  const meta = { heading, cell, style };
  return { id, accessorKey: id, sortDescFirst: style === "number", meta };
}

function columnsOf({ view, model, question, ask }) {
  const { pick } = question;
  const decimals = linedUp(view.table.rows);
  const charted = view.picked.map(idOf);

  const tick = (row) => {
    const [id, ticked] = [idOf(row), pick.includes(idOf(row))];
    const toggle = () =>
      ask({ pick: ticked ? pick.filter((other) => other !== id) : [...pick, id] });
    return html`<label><input type="checkbox" checked=${ticked} onChange=${toggle}
      disabled=${!ticked && pick.length >= MOST_PICKS}
      aria-label="Compare ${nameOf(model, row)}" /></label>`;
  };
  const name = (row) => html`
    <button class="name">
      <${Swatch} order=${charted.indexOf(idOf(row))} />${nameOf(model, row)}
    </button>
    ${flagsOf(row).map(([text, tone]) => html`<span class="tag ${tone}">${text}</span>`)}`;
  const value = (column) => (row) =>
    row[column] === null
      ? html`<span title=${intervalOf(model, row)}>none</span>`
      : figure(row[column], model, decimals(row));
  const size = ({ n }) => (n === null || n % 1 ? figure(n, {}, n < 100 ? 1 : 0) : whole(n));

  const ticks = html`<span class="unseen">Compare</span>`;
  return [
    { id: "tick", meta: { heading: ticks, cell: tick, style: "tick" } },
    sortable("name", printable(model.keyedBy), name, "text"),
    sortable("mean", capital(model.quantity), value("mean")),
    sortable("lower", "95% from", value("lower")),
    sortable("upper", "95% to", value("upper")),
    sortable("n", "Observations", size),
    ...model.figures.map((column) =>
      sortable(column.name, column.heading, (row) =>
        figure(row[column.name], column, column.decimals),
      ),
    ),
  ];
}

function notesOf({ view: { table, holds }, model, question }) {
  const notes = [];
  if (!model.total) notes.push("No rows yet.");
  else if (!table.count) notes.push("Nothing has that name.");
  else if (question.pick.length >= MOST_PICKS) notes.push(`At most ${MOST_PICKS} can be ticked.`);
  else if (model.total > 1) notes.push("Click a row to chart it, or tick several.");
  if (holds?.rows < model.total) {
    const held = `${whole(holds.rows)} of ${whole(model.total)}`;
    notes.push(`This report has room for ${held}: those with flags, and those with most data.`);
  }
  return notes.join(" ");
}

export function SeriesTable({ source, ...shared }) {
  const { view, model, question, ask } = shared;
  const save = async () => {
    const statusOf = (row) => flagsOf(row).map(([text]) => text);
    download(model, await source.allRows(question), statusOf);
  };
  const chart = (row) => {
    ask({ pick: [idOf(row)] });
    const history = document.querySelector("#history");
    const { top, height } = history.getBoundingClientRect();
    if (top + height / 4 < 0 && history.offsetTop < document.querySelector("#latest").offsetTop) {
      history.scrollIntoView({ block: "nearest" }); // it is above the table, and out of sight
    }
  };
  return html`<section id="latest" tabindex="-1">
    <div class="bar">
      <h3>Latest estimates</h3>
      <input id="search" type="search" placeholder="Search" aria-label="Search by name"
        hidden=${model.total < 2 && !question.search} value=${question.search}
        onInput=${({ target }) => ask({ search: target.value, page: 1, events: 1 })} />
      <button id="untick" aria-disabled=${!question.pick.length} hidden=${model.total < 2}
        onClick=${() => ask({ pick: [] })}>Clear ticks</button>
      <button id="download" onClick=${save}>Download CSV</button>
    </div>
    <${Table} label="latest estimates" columns=${columnsOf(shared)} idOf=${idOf} onRow=${chart}
      listing=${view.table} asked=${view.asked} sort=${question.sort}
      onSort=${(sort) => ask({ sort, page: 1 })} onPage=${(page) => ask({ page })} />
    <p class="note" role="status">${notesOf(shared)}</p>
  </section>`;
}
