// Shows the data that a report embeds or, where there is none, keeps asking the dashboard for it.
// Text reaches the page only as text nodes.
"use strict";

(() => {
  const MOST_LISTED = 100, MOST_COMPARED = 12;
  const find = (selector) => document.querySelector(selector);
  const embedded = find("#data"), search = find("#search");
  const whole = (number) => Math.round(number).toLocaleString("en");
  let view = null;
  let picks = null; // the identities that the reader chose; until then, the data's own choice
  let asking = null;

  function make(tag, properties, ...children) {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  }

  const tag = (text, grave) => make("span", { className: grave ? "tag grave" : "tag" }, text);
  const picked = () => (picks ?? view.picked).filter((id) => Object.hasOwn(view.charts, id));
  const colourOf = (id) => view.colours[picked().indexOf(id)];

  // Cells are replaced only where they differ, so that a click or the focus survives an update.
  function fill(table, head, rows) {
    table.tHead.replaceChildren(make("tr", {}, ...head.map((name) => make("th", { scope: "col" }, name))));
    const body = table.tBodies[0];
    while (body.rows.length > rows.length) body.deleteRow(-1);
    rows.forEach(({ id, cells }, place) => {
      const row = body.rows[place] ?? body.insertRow();
      if (id) row.dataset.id = id;
      while (row.cells.length > cells.length) row.deleteCell(-1);
      cells.forEach((content, column) => {
        const cell = make("td", {}, ...[content].flat()), old = row.cells[column];
        if (!old) row.append(cell);
        else if (!old.isEqualNode(cell)) old.replaceWith(cell);
      });
    });
  }

  function showStatus({ counts, speed, lag, checkpointAge }) {
    const names = ["read", "used", "missing", "refused", "filtered"];
    const total = (name) => counts.reduce((sum, source) => sum + source[name], 0);
    const tiles = [["posteriors", whole(view?.total ?? 0)]];
    if (counts.length) tiles.push(...["used", "missing", "refused"].map((n) => [`rows ${n}`, whole(total(n))]));
    if (speed !== undefined) tiles.push(["rows a second", whole(speed)], ["lag", `${whole(1000 * lag)} ms`]);
    if (checkpointAge != null) tiles.push(["checkpoint", `${whole(checkpointAge)} s ago`]);
    find("#tiles").replaceChildren(
      ...tiles.map(([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, value))));
    const share = (n, source) => (n && n < source.read ? ` (${+(100 * n / source.read).toPrecision(3)}%)` : "");
    find("#counts").hidden = !counts.length;
    fill(find("#counts table"), ["source", ...names.slice(0, 4), "left out by where"],
      counts.map((c) => ({ cells: [c.source, ...names.map((n) => whole(c[n]) + share(c[n], c))] })));
    find("#counts .note").textContent = total("missing") + total("refused")
      ? "A missing row had no value. A refused row had one that cannot be, and is in the rejects file. Neither moves a posterior."
      : "";
  }

  function matchingRows() {
    if (!embedded) return view.rows;
    const words = search.value.toLowerCase().split(/\s+/);
    return view.rows.filter(([, label]) => words.every((word) => label.toLowerCase().includes(word)));
  }

  function showListing() {
    const matching = matchingRows(), listed = matching.slice(0, MOST_LISTED);
    fill(find("#latest"), ["", view.keyedBy, ...view.columns], listed.map(([id, label, words, ...cells]) => {
      const box = make("input", { type: "checkbox", defaultChecked: picked().includes(id), ariaLabel: `Chart ${label}` });
      box.style.accentColor = colourOf(id) ?? "";
      box.disabled = Boolean(embedded) && !Object.hasOwn(view.charts, id);
      const flags = words.split(" ").filter(Boolean).map((word) => tag(word, word === "alert" || word === "biased"));
      return { id, cells: [box, [label, ...flags], ...cells] };
    }));
    const count = view.matching ?? matching.length, notes = [];
    if (!view.total) notes.push("No rows yet.");
    else if (!count) notes.push("No key matches.");
    else if (count > listed.length) notes.push(`The first ${listed.length} of ${whole(count)}.`);
    if (embedded && view.rows.length < view.total) {
      notes.push(`This report holds the ${whole(view.rows.length)} with flags or the most data.`);
    }
    if (count > 1) notes.push("Click a row to chart it, or tick several.");
    find("#listed").textContent = notes.join(" ");
    search.hidden = view.total < 2;
    const compared = listed.slice(0, MOST_COMPARED).map(([id, label, , , mean, lower, upper]) => (
      { label, mean, lower, upper, colour: colourOf(id) }));
    if (view.total > 1) charts.forest(view, compared);
  }

  function showCharts() {
    const shown = picked().map((id) => ({ ...view.charts[id], colour: colourOf(id) }));
    const revision = `picked ${picked()}`; // a zoom lasts until other series are picked
    for (const chart of [charts.mean, charts.density, charts.variance]) chart(view, shown, revision);
  }

  function show() {
    const comparison = find("#comparison"), wasHidden = comparison.hidden;
    comparison.hidden = view.total < 2;
    if (comparison.hidden !== wasHidden) dispatchEvent(new Event("resize"));
    find("#caveat").textContent = view.caveat;
    find("#findings").hidden = !view.findings.length;
    find("#findings ul").replaceChildren(...view.findings.map(({ topic, label, text, grave }) => (
      make("li", {}, tag(topic, grave), make("b", {}, label && `${label}: `), `${text}.`))));
    find("#events").hidden = !view.events.length;
    fill(find("#events table"), [view.keyedBy, "event", "when", view.quantity], view.events);
    showCharts();
    showListing();
  }

  function pick(event) {
    const id = event.target.closest("tr")?.dataset.id;
    if (!id) return;
    const absent = embedded && !Object.hasOwn(view.charts, id);
    find("#uncharted").textContent = absent
      ? `To stay small, this report holds the history of only ${Object.keys(view.charts).length} series.`
      : "";
    if (absent) return;
    const before = picks ?? picked();
    if (event.target.type !== "checkbox") picks = [id];
    else if (before.includes(id)) picks = before.filter((other) => other !== id);
    else picks = [...before, id].slice(-view.colours.length);
    if (embedded) show();
    else asking.abort();
  }

  function showConnection(text, grave) {
    Object.assign(find("#connection"), { hidden: false, textContent: text, className: grave ? "grave" : "" });
  }

  // One request at a time, which the server holds until it has news: a slow browser just asks less.
  async function follow() {
    let seen = "", lastQuestion = "";
    const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
    for (;;) {
      const question = new URLSearchParams({ search: search.value, ...(picks && { pick: picks.join() }) });
      if (`${question}` !== lastQuestion) [seen, lastQuestion] = ["", `${question}`];
      asking = new AbortController();
      try {
        const signal = AbortSignal.any([asking.signal, AbortSignal.timeout(15000)]);
        const response = await fetch(`view?${question}&seen=${seen}`, { signal });
        const news = await response.json();
        showConnection("live");
        if (news.view) {
          [view, seen] = [news.view, news.version];
          show();
        }
        showStatus(news.status);
      } catch (error) {
        if (asking.signal.aborted) continue;
        showConnection("reconnecting…", true);
        await pause(1000);
      }
      while (document.hidden && view) await pause(250);
    }
  }

  for (const table of ["#latest", "#events table"]) find(table).addEventListener("click", pick);
  search.addEventListener("input", () => (embedded ? showListing() : asking.abort()));
  if (embedded) {
    view = JSON.parse(embedded.textContent);
    showStatus(view);
    show();
  } else {
    follow();
  }
})();
