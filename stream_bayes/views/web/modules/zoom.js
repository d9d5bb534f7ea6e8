// The stretch of history in sight, and the ways to choose it: buttons, a drag and the keyboard.
import { useRef, useState } from "preact/hooks";
import { NO_ZOOM } from "#address";
import { html } from "#html";

const LEAST_DRAG = 12; // in pixels
const MOST_CHOICES = 4;
const CHOICES = {
  moment: [
    ["5 minutes", 300],
    ["hour", 3600],
    ["day", 86400],
    ["week", 604800],
    ["30 days", 2592000],
    ["year", 31536000],
  ],
  number: [
    ["7 days", 7],
    ["30 days", 30],
    ["365 days", 365],
  ],
  step: [
    ["100 rows", 100],
    ["1,000 rows", 1000],
    ["10,000 rows", 10000],
  ],
};
// For each key: how far the start and the end move, in lengths of the stretch.
const KEYS = {
  "+": [0.25, -0.25],
  "=": [0.25, -0.25],
  "-": [-0.5, 0.5],
  ArrowLeft: [-0.25, -0.25],
  ArrowRight: [0.25, 0.25],
};

/** The stretch in sight, given that of the whole history. */
export function stretchOf({ last, from, to }, [first, latest]) {
  if (last) return [Math.max(latest - last, first), latest];
  return from === null ? [first, latest] : [from, to];
}

/** Offers the stretches that would show a part of the history, and more than its last row. */
export function ZoomButtons({ kind, span, gap, live, question, ask }) {
  const useful = ([, length], place) =>
    length === question.last || (length > gap && (length < span || (live && place === 0)));
  const choices = CHOICES[kind].filter(useful).slice(0, MOST_CHOICES);
  const zoomed = question.last !== null || question.from !== null;
  return html`<div class="zoom" role="group" aria-label="Zoom">
    ${choices.map(
      ([name, last]) => html`<button key=${name} aria-pressed=${last === question.last}
        onClick=${() => ask({ ...NO_ZOOM, last })}>Last ${name}</button>`,
    )}
    <button key="reset" id="reset" aria-disabled=${!zoomed} onClick=${() => ask(NO_ZOOM)}>
      Reset zoom
    </button>
  </div>`;
}

/** Around a chart. `valueAt` gives the place on its x axis of a pixel. */
export function Zoomable({ stretch: [from, to], whole, valueAt, ask, children }) {
  const [drag, setDrag] = useState(null);
  const element = useRef();
  const pixelOf = (event) => event.clientX - element.current.getBoundingClientRect().left;
  const zoom = (start, end) => {
    const within = { from: Math.max(start, whole[0]), to: Math.min(end, whole[1]) };
    if (start <= whole[0] && end >= whole[1]) ask(NO_ZOOM);
    else if (within.from < within.to) ask({ last: null, ...within });
  };
  const ends = drag && [drag.start, drag.end].sort((a, b) => a - b);
  const dragging = ends && ends[1] - ends[0] >= LEAST_DRAG;
  const handlers = {
    onPointerDown(event) {
      if (event.button === 0) setDrag({ start: pixelOf(event), end: pixelOf(event) });
    },
    onPointerMove(event) {
      if (!drag) return;
      if (dragging) element.current.setPointerCapture(event.pointerId);
      setDrag(event.buttons ? { ...drag, end: pixelOf(event) } : null);
    },
    onPointerUp() {
      if (dragging) zoom(...ends.map(valueAt));
      setDrag(null);
    },
    onPointerCancel: () => setDrag(null),
    onDblClick: () => ask(NO_ZOOM),
    onKeyDown(event) {
      if (event.key === "Escape") ask(NO_ZOOM);
      if (!KEYS[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      zoom(from + KEYS[event.key][0] * (to - from), to + KEYS[event.key][1] * (to - from));
    },
  };
  const marked = dragging && { left: `${ends[0]}px`, width: `${ends[1] - ends[0]}px` };
  return html`<div class="zoomable" ref=${element} tabindex="0" role="group" ...${handlers}
      aria-label="Zoom with plus and minus, move with the arrow keys, and reset with Escape">
    ${children}
    ${marked && html`<div class="dragged" style=${marked}></div>`}
  </div>`;
}
