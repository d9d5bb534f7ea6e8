// The page as a whole: the reader's question, the latest answer to it, and the layout.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { FIRST_QUESTION, NO_ZOOM, readAddress, writeAddress } from "#address";
import { Attention } from "#attention";
import { Density } from "#density";
import { EventTable } from "#events";
import { Counts, StatusBar } from "#feed";
import { counted, idOf, printable } from "#format";
import { History } from "#history";
import { html } from "#html";
import { SeriesTable } from "#series";
import { SideBySide } from "#side";
import { Uncertainty } from "#uncertainty";

const FEW_ROWS = 8;
const CLICK_MS = 60; // from the end of a touch to its click

function useQuestion() {
  const [question, setQuestion] = useState(readAddress);
  useLayoutEffect(() => writeAddress(question), [question]);
  useLayoutEffect(() => addEventListener("hashchange", () => setQuestion(readAddress())), []);
  return [question, (change) => setQuestion((before) => ({ ...before, ...change }))];
}

/** News waits while a button or finger is down, so that nothing moves from under a click. */
function useNews(source, question) {
  const [news, setNews] = useState({});
  const { current: held } = useRef({ pressed: false, news: {} });
  const show = (more) => {
    held.news = { ...held.news, ...more };
    if (!held.pressed) setNews(held.news);
  };
  useLayoutEffect(() => {
    let timer;
    addEventListener("pointerdown", ({ button }) => {
      clearTimeout(timer);
      held.pressed = button === 0;
    });
    const release = () => {
      clearTimeout(timer);
      timer = setTimeout(() => {
        held.pressed = false;
        show({});
      }, CLICK_MS);
    };
    for (const type of ["pointerup", "pointercancel", "blur"]) addEventListener(type, release);
    // A drag of a scroll bar may end with no event of its own.
    addEventListener("pointermove", ({ buttons }) => held.pressed && !buttons && release());
  }, []);
  const asked = JSON.stringify({ ...question, ...NO_ZOOM });
  useLayoutEffect(() => {
    const asking = new AbortController();
    const answer = (more) => show(more.view ? { ...more, view: { ...more.view, asked } } : more);
    source.follow(question, answer, asking.signal);
    return () => asking.abort();
  }, [asked]);
  return { ...news, busy: news.view?.asked !== asked };
}

/** If an update moves or removes what has the focus, it goes back there, or to its section. */
function useSteadyFocus() {
  const focused = document.activeElement;
  const section = focused.closest("section");
  useLayoutEffect(() => {
    if (document.activeElement !== document.body || focused === document.body) return;
    (focused.isConnected ? focused : section)?.focus({ preventScroll: true });
  });
}

function ModelTabs({ view, open }) {
  const tag = ({ alerts }) => html`<span class="tag grave">${counted(alerts, "open alert")}</span>`;
  return html`<nav aria-label="Models">
    ${view.models.map(
      (model, place) => html`<button key=${model.name} aria-current=${place === view.model}
          onClick=${() => open(place)}>
        ${printable(model.name)}
        ${model.alerts > 0 && tag(model)}
      </button>`,
    )}
  </nav>`;
}

export function App({ source }) {
  const [question, ask] = useQuestion();
  const { view, feed, connected, busy } = useNews(source, question);
  const model = view?.models[view.model];
  useSteadyFocus();
  // The page opens on the model that needs attention, and then stays with it.
  useLayoutEffect(() => {
    if (view?.models.length > 1 && !question.model && !busy) ask({ model: model.name });
  });

  const open = (place, more) => ask({ ...FIRST_QUESTION, model: view.models[place].name, ...more });
  const chart = (place, series) => {
    const pick = [idOf(series)];
    if (place === view.model) ask({ pick, ...NO_ZOOM });
    else open(place, { pick });
    document.querySelector("#history").scrollIntoView({ block: "nearest" });
  };
  // A table stands beside the charts unless it is short, or needs the whole width.
  const isBeside = model?.total > FEW_ROWS && !model.figures.length;
  const shared = { view, model, question, ask, chart };
  return html`
    <${StatusBar} view=${view} feed=${feed} connected=${connected} chart=${chart} />
    <main aria-busy=${busy}>
      ${
        view &&
        html`
        <${Attention} view=${view} chart=${chart} open=${open} />
        <div class="model">
          ${view.models.length > 1 && html`<${ModelTabs} view=${view} open=${open} />`}
          <h2>${printable(model.heading)}</h2>
        </div>
        <div class=${isBeside ? "panels beside" : "panels"}>
          <${History} ...${shared} live=${connected !== undefined} />
          <${SeriesTable} ...${shared} source=${source} />
          ${model.total > 1 && html`<${SideBySide} ...${shared} />`}
          <div class="details">
            <${Density} ...${shared} />
            <${Uncertainty} ...${shared} />
          </div>
        </div>
        ${model.events > 0 && html`<${EventTable} ...${shared} />`}
        ${model.caveat && html`<p id="caveat" class="note">${model.caveat}</p>`}`
      }
      ${feed?.sources.length > 0 && html`<${Counts} feed=${feed} />`}
    </main>`;
}
