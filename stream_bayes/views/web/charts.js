// The four charts. `shown` is a list of the picked series' curves, each with a colour.
"use strict";

const charts = (() => {
  const GREY = "#8a8f98", INK = "#22262b";
  const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "triangle-down", "cross"];
  const BLUES = [[158, 202, 225], [8, 48, 107]];
  const CONFIG = {
    responsive: true,
    displaylogo: false,
    modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
  };

  // Plotly reads a few HTML tags and entities in any text.
  const plain = (text) => text.replace(/[&<>]/g, (c) => ({ "&": "&amp;", "<": "&lt;", ">": "&gt;" })[c]);
  const short = (text, most) => plain([...text].length > most ? [...text].slice(0, most - 1).join("") + "…" : text);
  const faded = (colour, alpha) => colour + Math.round(255 * alpha).toString(16).padStart(2, "0");
  const blue = (age) => `rgb(${BLUES[0].map((light, i) => Math.round(light + age * (BLUES[1][i] - light)))})`;
  const ratio = (values) => Math.max(...values) / Math.min(...values);
  const axis = (title, more) => ({
    title: { text: plain(title), standoff: 8 }, automargin: true, zeroline: false,
    gridcolor: "#eceef1", linecolor: GREY, showline: true, exponentformat: "e", minexponent: 5,
    ...more,
  });
  // Over less than two powers of ten, labels at those alone could leave an axis with only one.
  const logarithmic = (wanted, spread = Infinity) => (
    wanted ? { type: "log", ...(spread < 100 ? { dtick: "D2", minorloglabels: "complete" } : { minorloglabels: "none" }) }
      : { type: "linear" });
  const dashed = { type: "line", line: { color: INK, width: 1.2, dash: "dash" } };
  const truths = (shown) => [...new Set(shown.map((s) => s.truth).filter((t) => t !== null))];

  function line(series, order, x, y) {
    const size = x.map((_, i) => (x.length <= 15 || i === x.length - 1 ? 7 : 0));
    return {
      x, y, name: short(series.label, 30), mode: "lines+markers",
      line: { color: series.colour, width: 1.8 },
      marker: { symbol: SYMBOLS[order], size, opacity: 1, line: { width: 0 } },
    };
  }

  function draw(id, traces, layout, revision) {
    if (!traces.some((trace) => trace.y.length)) {
      const note = { text: "Nothing to draw yet", showarrow: false, xref: "paper", yref: "paper", x: 0.5, y: 0.5 };
      layout = { xaxis: { visible: false }, yaxis: { visible: false }, annotations: [note] };
    }
    return Plotly.react(id, traces, {
      margin: { l: 10, r: 10, t: 8, b: 10 }, showlegend: false, uirevision: revision,
      font: { family: "system-ui, sans-serif", color: INK }, hoverlabel: { namelength: -1 },
      modebar: { bgcolor: "white" },
      ...layout,
    }, CONFIG);
  }

  function mean(view, shown, revision) {
    const moments = view.axes.kind === "moment", bands = [], lines = [];
    const marks = {
      changes: { name: "change point", symbol: "x", size: 9, x: [], y: [] },
      alerts: { name: "alert", symbol: "circle-open", size: 18, x: [], y: [] },
    };
    const ends = shown.flatMap((s) => s.range ?? []);
    const low = Math.min(...ends), high = Math.max(...ends), span = high - low || Math.abs(high) || 1;
    const clipped = (value) => Math.min(Math.max(value, low - 50 * span), high + 50 * span);
    shown.forEach((s, order) => {
      // As text, since Plotly would shift a number to the browser's time zone.
      const x = moments ? s.x.map((ms) => new Date(ms).toISOString().slice(0, -1)) : s.x;
      // An interval with one open end runs off the chart.
      const bounded = [...x.keys()].filter((i) => s.lower[i] !== null || s.upper[i] !== null);
      const back = [...bounded].reverse();
      bands.push({
        x: [...bounded, ...back].map((i) => x[i]),
        y: [...bounded.map((i) => s.lower[i] ?? -Infinity), ...back.map((i) => s.upper[i] ?? Infinity)]
          .map(clipped),
        mode: "lines", fill: "toself", fillcolor: faded(s.colour, shown.length < 4 ? 0.2 : 0.1),
        line: { width: bounded.length === 1 ? 4 : 0, color: faded(s.colour, 0.3) },
        hoverinfo: "skip", showlegend: false, legendgroup: order,
      });
      lines.push({
        ...line(s, order, x, s.mean), legendgroup: order,
        text: x.map((_, i) => `${s.mean[i]} (${s.lower[i] ?? "-∞"} to ${s.upper[i] ?? "∞"}), n = ${s.n[i] ?? "?"}`),
        hovertemplate: "%{x}<br>%{text}",
      });
      for (const [field, mark] of Object.entries(marks)) {
        mark.x.push(...s[field].map((i) => x[i]));
        mark.y.push(...s[field].map((i) => s.mean[i]));
      }
    });
    const events = Object.values(marks).filter(({ x }) => x.length).map(({ name, symbol, size, x, y }) => ({
      name, x, y, mode: "markers", marker: { symbol, size, color: INK },
    }));
    const squeezed = view.axes.kind === "step" && ratio(shown.map((s) => s.x.at(-1))) > 10;
    const xs = shown.flatMap((s) => s.x);
    const few = !squeezed && xs.every(Number.isInteger) && Math.max(...xs) - Math.min(...xs) <= 10;
    return draw("mean", [...bands, ...lines, ...events], {
      showlegend: true, legend: { tracegroupgap: 0 },
      xaxis: axis(view.axes.label + (squeezed ? " (log scale)" : ""),
        moments ? { type: "date" } : { ...logarithmic(squeezed), exponentformat: "none", dtick: few ? 1 : undefined }),
      yaxis: axis(view.quantity, ends.length ? { range: [low - 0.06 * span, high + 0.06 * span] } : {}),
      shapes: truths(shown).map((y, i) => ({
        ...dashed, xref: "paper", x0: 0, x1: 1, y0: y, y1: y, name: "truth", showlegend: !i,
      })),
    }, revision);
  }

  function density(view, shown, revision) {
    const curve = (d, name, colour, width) => ({
      x0: d.from, dx: (d.to - d.from) / (d.heights.length - 1), y: d.heights.map((h) => h * d.unit),
      name, mode: "lines", line: { color: colour, width, shape: "spline" },
    });
    const alone = shown.length === 1;
    const stride = alone ? 1 : shown.length <= 3 ? 2 : Infinity;
    const traces = shown.flatMap((s) => {
      const picked = s.densities.filter((_, i) => (s.densities.length - 1 - i) % stride === 0);
      return picked.map((d, i) => {
        const age = (i + 1) / picked.length, rows = `${d.step.toLocaleString("en")} row${d.step === 1 ? "" : "s"}`;
        const trace = alone
          ? curve(d, rows, blue(age), 1.6)
          : curve(d, `${short(s.label, 30)}, ${rows}`, faded(s.colour, 0.15 + 0.85 * age ** 2), 1.6);
        return age < 1 ? trace : { ...trace, fill: "tozeroy", fillcolor: faded(s.colour, 0.1) };
      });
    });
    const peak = Math.max(...traces.flatMap((trace) => trace.y), 0);
    if (alone && shown[0].prior) traces.unshift(curve(shown[0].prior, "prior", GREY, 1.6));
    return draw("density", traces, {
      showlegend: alone, legend: { font: { size: 11 } },
      xaxis: axis(view.quantity), yaxis: axis("density", { range: [0, 1.06 * peak || 1] }),
      shapes: truths(shown).map((x) => ({ ...dashed, yref: "paper", y0: 0, y1: 1, x0: x, x1: x })),
    }, revision);
  }

  function variance(view, shown, revision) {
    const traces = shown.map((s, order) => {
      const known = [...s.variance.keys()].filter((i) => s.variance[i] > 0 && s.size[i] > 0);
      return line(s, order, known.map((i) => s.size[i]), known.map((i) => s.variance[i]));
    });
    const spread = (name) => ratio(traces.flatMap((trace) => trace[name]));
    return draw("variance", traces, {
      xaxis: axis(view.axes.size, { ...logarithmic(view.axes.grows && spread("x") > 20, spread("x")), exponentformat: "none" }),
      yaxis: axis("posterior variance", logarithmic(spread("y") > 30, spread("y"))),
    }, revision);
  }

  // `rows` have a label, a colour if they are picked, and their mean and bounds as text.
  function forest(view, rows) {
    rows = rows.filter((row) => Number.isFinite(+row.mean)).sort((a, b) => a.mean - b.mean);
    const known = rows.flatMap((row) => [+row.lower, +row.mean, +row.upper]).filter(Number.isFinite);
    const low = Math.min(...known), high = Math.max(...known);
    const margin = 0.06 * (high - low || Math.abs(high) || 1);
    const open = { "-inf": low - 2 * margin, inf: high + 2 * margin };  // off the chart
    const traces = rows.map((row, y) => ({
      x: [row.lower, row.mean, row.upper].map((text) => (Number.isFinite(+text) ? +text : open[text] ?? null)),
      y: [y, y, y], mode: "lines+markers", name: short(row.label, 30),
      line: { color: row.colour ?? GREY, width: 2 },
      marker: { size: [0, 7, 0], opacity: 1, line: { width: 0 } },
      hovertemplate: `${row.mean} (${row.lower} to ${row.upper})`,
    }));
    return draw("forest", traces, {
      xaxis: axis(`${view.quantity} and 95% interval`, rows.length ? { range: [low - margin, high + margin] } : {}),
      yaxis: axis("", {
        tickvals: [...rows.keys()], ticktext: rows.map((row) => short(row.label, 18)),
        range: [-0.7, rows.length - 0.3], showgrid: false,
      }),
    });
  }

  return { mean, density, variance, forest };
})();
