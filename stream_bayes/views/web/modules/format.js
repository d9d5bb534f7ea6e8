// Names, numbers and times as the reader sees them. Times are in UTC.

const DAY = 86400;
const UNITS = [
  ["day", DAY],
  ["hour", 3600],
  ["minute", 60],
  ["second", 1],
];
// Control characters, and those that would turn the text around them.
const HIDDEN = /[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu;

export const whole = (number) => Math.round(number).toLocaleString("en");
export const counted = (count, one, many = `${one}s`) =>
  `${whole(count)} ${Math.round(count) === 1 ? one : many}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** What identifies a series, in the page and in a link to it. */
export const idOf = ({ key }) => JSON.stringify(key);

export function printable(text) {
  return text.replace(HIDDEN, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

export const nameOf = (model, { key }) =>
  key[0] === "population" && key[1] === ""
    ? key[0]
    : printable(model.telling.map((column) => key[column] || "(blank)").join(" / "));

const exponent = (value) => Math.floor(Math.log10(Math.abs(value)));

/** The decimals that show three digits of a value, and two of its interval's width. */
export function decimalsOf({ mean, lower = null, upper = null }) {
  const own = mean ? 2 - exponent(mean) : 0;
  if (lower === null || upper === null || lower === upper) return own + 1;
  const least = 1 - exponent(upper - lower);
  return Math.min(Math.max(own, least), least + 2);
}

/** The same decimals for a whole column, if its rows are of like scale. */
export function linedUp(rows) {
  const each = rows.map(decimalsOf);
  const most = Math.max(...each);
  return most - Math.min(...each) <= 2 ? () => most : decimalsOf;
}

/** A share is given in percent. */
export function figure(value, { share = false, signed = false } = {}, decimals = null) {
  if (value === null) return "–";
  const shown = share ? 100 * value : value;
  const places = (decimals ?? (value ? 2 - exponent(value) : 0)) - (share ? 2 : 0);
  const options = { signDisplay: signed ? "exceptZero" : "negative" };
  if (shown && (places > 12 || Math.abs(shown) >= 1e15)) {
    options.notation = "scientific";
    options.maximumFractionDigits = Math.min(Math.max(places + exponent(shown), 0), 16);
  } else {
    options.maximumFractionDigits = Math.min(Math.max(places, 0), 12);
    options.minimumFractionDigits = options.maximumFractionDigits;
  }
  return shown.toLocaleString("en", options).replace("E", "e") + (share ? "%" : "");
}

/** An axis' tick, which is a round number already. */
export function tick(value, { share = false } = {}) {
  const shown = Number((share ? 100 * value : value).toPrecision(14));
  const extreme = shown && (Math.abs(shown) < 1e-5 || Math.abs(shown) >= 1e15);
  const options = { maximumSignificantDigits: 14 };
  return (
    (extreme ? shown.toExponential() : shown.toLocaleString("en", options)) + (share ? "%" : "")
  );
}

/** The 95% interval, or why there is none. */
export function intervalOf(model, point, decimals = decimalsOf(point)) {
  const [lower, upper] = [point.lower, point.upper].map((end) => figure(end, model, decimals));
  if (point.lower !== null && point.upper !== null) return `${lower} to ${upper}`;
  if (point.lower !== null) return `${lower} or more: too few observations for an upper end`;
  if (point.upper !== null) return `${upper} or less: too few observations for a lower end`;
  if (model.unbounded) return "no interval: the file holds none";
  if ((point.n ?? point.step) <= 1) return "no interval: only one observation";
  return "no interval: too few different values so far";
}

export const estimateOf = (model, point) =>
  `${figure(point.mean, model, decimalsOf(point))} (${intervalOf(model, point)})`;

/** Null for a time beyond the calendar. */
export function moment(seconds) {
  const text = new Date(1000 * seconds).toJSON();
  return text && `${text.slice(0, -5).replace("T", " ")} UTC`;
}

/** The time of a row if it has one, and otherwise its number. */
export function whenOf(model, time, step) {
  const row = `row ${whole(step)}`;
  if (time === null || !model.timeKind) return row;
  if (model.timeKind === "moment") return moment(time) ?? row;
  return `${printable(model.timeName)} ${Number((time / DAY).toPrecision(10))}`;
}

export function duration(seconds) {
  const [unit, length] = UNITS.find(([, size]) => seconds >= 2 * size) ?? UNITS.at(-1);
  return counted(seconds / length, unit);
}
