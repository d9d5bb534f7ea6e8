// The report's source of views: the data in its own file. It answers as views/page_data.py does.
import { PAGE_SIZE } from "#address";
import { idOf } from "#format";
import { recordsOf } from "#records";

const CHARTED = 6;
const collator = new Intl.Collator("en", { numeric: true, sensitivity: "accent" });
const parts = new Map();

async function unpacked(element) {
  if (element.type === "application/json") return JSON.parse(element.textContent);
  const text = atob(element.textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

/** The records in the elements that a selector finds, which are unpacked when first needed. */
async function recordsIn(selector) {
  const each = [...document.querySelectorAll(selector)].map((element) => {
    if (!parts.has(element)) parts.set(element, unpacked(element).then(recordsOf));
    return parts.get(element);
  });
  return [].concat(...(await Promise.all(each)));
}

const labelOf = (model, { key }) => model.telling.map((column) => key[column]).join(" / ");

/** Those whose name is the search, and the others whose name holds each of its words. */
function matching(model, records, typed) {
  const search = typed.trim().toLowerCase();
  if (!search) return [[], records];
  const [exact, others, words] = [[], [], search.split(/\s+/)];
  for (const record of records) {
    const label = labelOf(model, record).toLowerCase();
    if (!words.every((word) => label.includes(word))) continue;
    const isPart = model.telling.some((column) => record.key[column].toLowerCase() === search);
    (label === search || isPart ? exact : others).push(record);
  }
  return [exact, others];
}

/** Rows with no figure come last. */
function ordered(model, rows, sort) {
  const [name, sign] = sort.startsWith("-") ? [sort.slice(1), -1] : [sort, 1];
  if (name === "name") {
    const labelled = rows.map((row) => [labelOf(model, row), row]);
    return labelled.sort(([a], [b]) => sign * collator.compare(a, b)).map(([, row]) => row);
  }
  const known = rows.filter((row) => Number.isFinite(row[name]));
  known.sort((a, b) => sign * (a[name] - b[name]));
  return known.concat(rows.filter((row) => !Number.isFinite(row[name])));
}

function pageOf(records, wanted) {
  const page = Math.min(wanted, Math.ceil(records.length / PAGE_SIZE) || 1);
  const rows = records.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE);
  return { rows, page, count: records.length };
}

/** What is charted until the reader picks. `_leading` in views/page_data.py gives the rule. */
function leading(rows, exact) {
  const named = rows.filter((row) => exact.includes(row));
  if (named.length || rows.length <= CHARTED)
    return (named.length ? named : rows).slice(0, CHARTED);
  const alerting = rows.filter((row) => /\balert\b/.test(row.flags));
  if (alerting.length) return alerting.slice(0, CHARTED);
  return rows.slice(0, /alerted|anomaly|changed/.test(rows[0].flags) ? 1 : CHARTED);
}

export function storedSource({ overview, feed, holds }) {
  function modelOf(question) {
    const named = overview.models.findIndex(({ name }) => name === question.model);
    return named < 0 ? overview.first : named;
  }

  // Kept for the next page or tick, since sorting 100,000 names takes a moment.
  let latest = {};
  async function listed(question, onlyFirstPart = false) {
    const place = modelOf(question);
    const asked = JSON.stringify([place, question.search, question.sort, onlyFirstPart]);
    const model = overview.models[place];
    const all = await recordsIn(`[data-rows^="${place}/${onlyFirstPart ? 0 : ""}"]`);
    if (latest.asked !== asked) {
      const [exact, others] = matching(model, all, question.search);
      const rows = [exact, others].flatMap((part) => ordered(model, part, question.sort));
      latest = { asked, all, exact, rows };
    }
    return latest;
  }

  /** A row with its history and densities, if the report had room for them. */
  async function charted(place, row, rank, events) {
    const part = holds[place].starts.findLast((start) => start <= rank);
    const charts = await recordsIn(`[data-charts="${place}/${part}"]`);
    const own = events.filter(({ key }) => key.every((name, column) => name === row.key[column]));
    return { ...row, ...charts[rank - part], events: own };
  }

  async function viewOf(question) {
    const place = modelOf(question);
    // A large report opens sooner for not unpacking the rows that its first view leaves out.
    const opening = !(
      question.search ||
      question.sort ||
      question.pick.length ||
      question.page > 1
    );
    const { all, exact, rows } = await listed(question, opening);
    const table = { ...pageOf(rows, question.page), ...(opening && { count: holds[place].rows }) };
    let picked = leading(table.rows, exact);
    if (question.pick.length) {
      const found = all.filter((row) => question.pick.includes(idOf(row)));
      picked = question.pick.flatMap((id) => found.filter((row) => idOf(row) === id));
    }
    const events = await recordsIn(`[data-events^="${place}/"]`);
    const found = new Set(matching(overview.models[place], events, question.search).flat());
    return {
      ...overview,
      model: place,
      table,
      events: pageOf(
        events.filter((event) => found.has(event)),
        question.events,
      ),
      axis: holds[place].axis,
      holds: holds[place],
      picked: await Promise.all(picked.map((row) => charted(place, row, all.indexOf(row), events))),
    };
  }

  return {
    async follow(question, show, signal) {
      const view = await viewOf(question);
      if (!signal.aborted) show({ view, feed });
    },
    allRows: async (question) => (await listed(question)).rows,
  };
}
