// What the charts share: ECharts in the page's theme, and each charted series' look.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { html } from "#html";

const COLOURS = 6; // as in page.css. Further series repeat them with other dashes.
const DASHES = ["solid", "dashed", "dotted", [10, 3, 2, 3]];
const MOST_DOTS = 15; // a longer line has one only at its end
const darkness = matchMedia("(prefers-color-scheme: dark)");

function themeNow() {
  const style = getComputedStyle(document.documentElement);
  const colour = (name) => style.getPropertyValue(`--${name}`).trim();
  return {
    ...Object.fromEntries(["ink", "soft", "line", "card", "grave"].map((n) => [n, colour(n)])),
    size: 0.85 * Number.parseFloat(style.fontSize),
    font: style.fontFamily,
    stroke: (order) => ({
      color: colour(`series-${order % COLOURS}`),
      type: DASHES[Math.floor(order / COLOURS)],
      width: Number.parseFloat(style.fontSize) / 8,
    }),
  };
}

export const colourOf = (order) => `var(--series-${order % COLOURS})`;

export function Swatch({ order }) {
  const style = order >= 0 && {
    color: colourOf(order),
    borderTopStyle: ["solid", "dashed", "dotted", "double"][Math.floor(order / COLOURS)],
  };
  return html`<span class="swatch" style=${style || { visibility: "hidden" }}></span>`;
}

export function axisOf(theme, options, formatter) {
  return {
    type: "value",
    scale: true,
    axisLine: { show: false },
    axisTick: { show: false },
    splitLine: { show: true, lineStyle: { color: theme.line } },
    nameLocation: "middle",
    nameGap: 2.2 * theme.size,
    nameTextStyle: { color: theme.soft, fontSize: theme.size },
    // The ends of an axis are not round numbers.
    axisLabel: {
      color: theme.soft,
      fontSize: theme.size,
      hideOverlap: true,
      showMinLabel: options.min === 0,
      showMaxLabel: false,
      formatter,
    },
    ...options,
  };
}

export function lineOf(theme, order, data) {
  const { color } = theme.stroke(order);
  const dotted = data.map((value, i) =>
    data.length <= MOST_DOTS || i === data.length - 1 ? { value, symbol: "circle" } : value,
  );
  const look = {
    lineStyle: theme.stroke(order),
    itemStyle: { color },
    emphasis: { disabled: true },
  };
  const dots = { symbol: "none", symbolSize: theme.size / 2, showAllSymbol: true };
  return { id: `line ${order}`, type: "line", data: dotted, z: 4, ...look, ...dots };
}

/** A line across the chart. A function gives its text: ECharts reads a string as a template. */
export function guide(theme, at, text, color, position = "insideStartTop") {
  const label = { formatter: () => text, color, fontSize: theme.size, position, rotate: 0 };
  const halo = { textBorderColor: theme.card, textBorderWidth: 3 };
  return { ...at, lineStyle: { color, type: "dashed", width: 1.3 }, label: { ...label, ...halo } };
}

export const guides = (data) => ({
  type: "line",
  markLine: { silent: true, symbol: "none", precision: -1, data },
});

/** `draw` makes ECharts' options from the theme and the width. `chart.current` is the instance. */
export function Chart({ draw, chart, ...attributes }) {
  const element = useRef();
  const { current: own } = useRef({});
  const [, redraw] = useState(0);
  useLayoutEffect(() => {
    own.chart = globalThis.echarts.init(element.current, null, { renderer: "svg" });
    if (chart) chart.current = own.chart;
    const refresh = () => redraw((count) => count + 1);
    const sizes = new ResizeObserver(refresh);
    sizes.observe(element.current);
    darkness.addEventListener("change", refresh);
    return () => {
      sizes.disconnect();
      darkness.removeEventListener("change", refresh);
      own.chart.dispose();
    };
  }, []);
  useLayoutEffect(() => {
    const [theme, { clientWidth, clientHeight }] = [themeNow(), element.current];
    const options = {
      animation: false,
      useUTC: true,
      textStyle: { fontFamily: theme.font },
      grid: {
        left: 2,
        right: theme.size,
        top: 1.6 * theme.size,
        bottom: 2,
        outerBoundsMode: "same",
      },
      ...draw(theme, clientWidth),
    };
    const drawing = JSON.stringify([options, clientWidth, clientHeight]);
    if (drawing === own.drawing) return;
    own.drawing = drawing;
    if (own.chart.getWidth() !== clientWidth || own.chart.getHeight() !== clientHeight) {
      own.chart.resize();
    }
    own.chart.setOption(options, { notMerge: true });
  });
  return html`<div class="chart" role="img" ref=${element} ...${attributes}></div>`;
}
