// The table as a file for a spreadsheet.

// As in a file sink: an apostrophe goes before any text that would run as a formula.
const FORMULA = /^[=+\-@\t\r]/;
const PLAIN_NUMBER = /^[+-]?\d+(\.\d+)?$/;
const BYTE_ORDER_MARK = "\ufeff"; // without which Excel takes UTF-8 for a local encoding

function cellOf(value) {
  if (typeof value !== "string") return value ?? "";
  const text = FORMULA.test(value) && !PLAIN_NUMBER.test(value) ? `'${value}` : value;
  return `"${text.replaceAll('"', '""')}"`;
}

export function download(model, rows, statusOf) {
  const figures = [
    { name: "mean", heading: model.quantity },
    { name: "lower", heading: "95% from" },
    { name: "upper", heading: "95% to" },
    { name: "n", heading: "observations" },
    ...model.figures,
  ];
  const lines = [
    [...model.columns, ...figures.map(({ heading }) => heading.toLowerCase()), "status"],
    ...rows.map((row) => [
      ...row.key,
      ...figures.map(({ name }) => row[name]),
      statusOf(row).join(", "),
    ]),
  ].map((cells) => `${cells.map(cellOf).join(",")}\r\n`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(
    new Blob([BYTE_ORDER_MARK, lines.join("")], { type: "text/csv" }),
  );
  link.download = `${[document.title, model.name || "estimates"].join(" - ")}.csv`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}
