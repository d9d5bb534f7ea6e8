// A table that sorts and pages. Its source does both, since only that holds all the rows.
import { useRef, useState } from "preact/hooks";
import { PAGE_SIZE } from "#address";
import { whole } from "#format";
import { html } from "#html";

const { createTable, functionalUpdate, getCoreRowModel } = globalThis.TableCore;
const AIMING_MS = 1500;
const ARIA_SORT = { asc: "ascending", desc: "descending", false: "none" };

/** Rows keep their order while the pointer moves among them, and one with the focus stays. */
function useSteadyRows(rows, idOf, asked) {
  const { current: last } = useRef({ rows, asked, aimedAt: -Infinity });
  const [, wake] = useState(0);
  const fresh = new Map(rows.map((row) => [idOf(row), row]));
  const focused = document.activeElement.closest("tr")?.dataset.id;
  const wait = last.aimedAt + AIMING_MS - performance.now();
  clearTimeout(last.timer);
  if (last.asked !== asked) {
    Object.assign(last, { rows, asked });
  } else if (wait > 0) {
    last.rows = last.rows.map((row) => fresh.get(idOf(row)) ?? row);
    last.timer = setTimeout(() => wake(performance.now()), wait);
  } else {
    last.rows = [
      ...rows,
      ...last.rows.filter((row) => idOf(row) === focused && !fresh.has(focused)),
    ];
  }
  const aim = () => {
    last.aimedAt = performance.now();
  };
  return [last.rows, aim];
}

function useTable({ columns, rows, idOf, listing, sort = "", onSort, onPage }) {
  const [table] = useState(() =>
    createTable({ columns, data: [], state: {}, getCoreRowModel: getCoreRowModel() }),
  );
  const sorting = sort ? [{ id: sort.replace(/^-/, ""), desc: sort.startsWith("-") }] : [];
  const pagination = { pageIndex: listing.page - 1, pageSize: PAGE_SIZE };
  table.setOptions((before) => ({
    ...before,
    columns,
    data: rows,
    rowCount: listing.count,
    getRowId: idOf,
    state: { ...table.initialState, sorting, pagination },
    manualSorting: true,
    manualPagination: true,
    enableMultiSort: false,
    onSortingChange(updater) {
      const [by] = functionalUpdate(updater, sorting);
      onSort(by ? `${by.desc ? "-" : ""}${by.id}` : "");
    },
    onPaginationChange: (updater) => onPage(functionalUpdate(updater, pagination).pageIndex + 1),
  }));
  return table;
}

function Heading({ column }) {
  const { meta } = column.columnDef;
  if (!column.getCanSort()) return html`<th scope="col" class=${meta.style}>${meta.heading}</th>`;
  return html`<th scope="col" class=${meta.style} aria-sort=${ARIA_SORT[column.getIsSorted()]}>
    <button onClick=${() => column.toggleSorting()}>${meta.heading}</button>
  </th>`;
}

function Pager({ table, listing: { page, count }, label }) {
  const pages = table.getPageCount();
  if (pages < 2) return null;
  // A disabled button would drop the focus.
  const button = (text, name, wanted) => {
    const useless = wanted < 1 || wanted > pages || wanted === page;
    return html`<button aria-label="${name} page" aria-disabled=${useless}
      onClick=${() => useless || table.setPageIndex(wanted - 1)}>${text}</button>`;
  };
  const [first, last] = [(page - 1) * PAGE_SIZE + 1, Math.min(page * PAGE_SIZE, count)];
  return html`<div class="pager" role="group" aria-label="Pages of ${label}">
    <span class="note">${whole(first)} to ${whole(last)} of ${whole(count)}</span>
    ${button("«", "First", 1)}${button("‹", "Previous", page - 1)}
    <input key="page" type="number" min="1" max=${pages} placeholder=${page} aria-label="Go to page"
      onChange=${({ target }) => {
        if (target.value) table.setPageIndex(Math.trunc(target.value) - 1);
        target.value = "";
      }} />
    ${button("›", "Next", page + 1)}${button("»", "Last", pages)}
  </div>`;
}

/** Each column's `meta` has its `heading`, its `style` and the function that makes a `cell`. */
export function Table({ label, asked, onRow, ...options }) {
  const { listing, idOf } = options;
  const [rows, aim] = useSteadyRows(listing.rows, idOf, asked);
  const table = useTable({ ...options, rows });
  const columns = table.getAllLeafColumns();
  const click = (event, row) => {
    if (!event.target.closest("label")) onRow(row);
  };
  return html`
    <div class="scroll">
      <table aria-label=${label}>
        <thead><tr>${columns.map((c) => html`<${Heading} key=${c.id} column=${c} />`)}</tr></thead>
        <tbody onPointerMove=${aim}>
          ${table.getRowModel().rows.map(
            ({
              id,
              original,
            }) => html`<tr key=${id} data-id=${id} onClick=${(e) => click(e, original)}>
              ${columns.map(
                ({ columnDef: { meta } }) =>
                  html`<td class=${meta.style}>${meta.cell(original)}</td>`,
              )}
            </tr>`,
          )}
        </tbody>
      </table>
    </div>
    <${Pager} table=${table} listing=${listing} label=${label} />`;
}
