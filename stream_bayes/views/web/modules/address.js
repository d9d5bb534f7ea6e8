// What the reader has asked to see. It lives in the page's address, so that a link reopens it.

export const PAGE_SIZE = 20;
export const MOST_PICKS = 20;

export const FIRST_QUESTION = {
  model: "", // by default, the first with an open alert
  search: "",
  sort: "", // a column, with a minus before it for the highest first
  page: 1,
  events: 1, // the page of that table
  pick: [], // the ticked series
  last: null, // the zoom: either the latest stretch of this length, or `from` and `to`
  from: null,
  to: null,
};
export const NO_ZOOM = { last: null, from: null, to: null };

export function parametersOf(question) {
  const changed = Object.entries(question).filter(
    ([name, value]) => value !== FIRST_QUESTION[name],
  );
  return new URLSearchParams(
    changed.flatMap(([name, value]) => [value].flat().map((each) => [name, each])),
  );
}

export function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const number = (name) => {
    const value = Number.parseFloat(given.get(name));
    return Number.isFinite(value) ? value : null;
  };
  const page = (name) => Math.max(Math.trunc(number(name)), 1);
  const [last, from, to] = ["last", "from", "to"].map(number);
  return {
    ...FIRST_QUESTION,
    model: given.get("model") ?? "",
    search: given.get("search") ?? "",
    sort: given.get("sort") ?? "",
    page: page("page"),
    events: page("events"),
    pick: [...new Set(given.getAll("pick"))].slice(0, MOST_PICKS),
    ...(last > 0 && { last }),
    ...(from !== null && to !== null && from < to && { from, to }),
  };
}

export function writeAddress(question) {
  const address = new URL(location.href);
  address.hash = parametersOf(question);
  history.replaceState(null, "", address);
}
