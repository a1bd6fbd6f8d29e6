// A table in a grid. The worker pages, sorts and filters it; the browser holds only the rows in view.
import { download, get, post, withQuery } from "./api.js";
import { closeDialog } from "./app_state.js";
import { cellText, counted, whole } from "./format.js";
import { pagePath, runningJob, session, sessionPath } from "./session_state.js";
import {
  Modal,
  callout,
  el,
  h,
  loaded,
  menu,
  onBeforeUnmount,
  onMounted,
  ref,
  spinner,
  watch,
  whenLoaded,
} from "./ui.js";

const PAGE_ROWS = 100;
const TESTS = {
  equals: "=",
  notEqual: "!=",
  lessThan: "<",
  lessThanOrEqual: "<=",
  greaterThan: ">",
  greaterThanOrEqual: ">=",
  contains: "contains",
  blank: "missing",
  notBlank: "present",
};
const ORDERED = [
  "equals",
  "notEqual",
  "greaterThan",
  "greaterThanOrEqual",
  "lessThan",
  "lessThanOrEqual",
  "inRange",
  "blank",
  "notBlank",
];
const TEXT_FILTER = ["agTextColumnFilter", ["contains", "equals", "notEqual", "blank", "notBlank"]];
const FILTERS = { number: ["agNumberColumnFilter", ORDERED], date: ["agDateColumnFilter", ORDERED] };
const THEME = {
  accentColor: "var(--accent)",
  backgroundColor: "var(--surface)",
  borderColor: "var(--line)",
  browserColorScheme: "inherit",
  cellHorizontalPadding: 18,
  fontFamily: "inherit",
  fontSize: 13,
  foregroundColor: "var(--text)",
  headerBackgroundColor: "var(--sunken)",
  spacing: 6,
};

function conditions(column, { type, filter, filterTo, dateFrom, dateTo }) {
  const [from, to] = [filter ?? dateFrom?.slice(0, 10), filterTo ?? dateTo?.slice(0, 10)];
  if (type !== "inRange") return [{ column, test: TESTS[type], value: from ?? null }];
  return [
    { column, test: ">=", value: from },
    { column, test: "<=", value: to },
  ];
}

// Columns go by position, since the grid reads dots in a field's name as a path.
function columnDefinition([name, kind], at) {
  const [filter, filterOptions] = FILTERS[kind] ?? TEXT_FILTER;
  return {
    colId: String(at),
    headerName: name,
    valueGetter: ({ data }) => data?.[at],
    valueFormatter: ({ value }) => cellText(value),
    type: kind === "number" ? "rightAligned" : undefined,
    filter,
    filterParams: { filterOptions, maxNumConditions: 1 },
  };
}

function distribution({ histogram, common, least, most, mean }, total) {
  const highest = Math.max(1, ...histogram);
  const share = ([value, count]) =>
    el("li", { style: { "--share": `${(100 * count) / total}%` } }, el("span.name", cellText(value)), whole(count));
  return [
    histogram.length > 0 &&
      el(
        ".histogram",
        { "aria-hidden": "true" },
        histogram.map((count) => el("span", { title: whole(count), style: { height: `${(100 * count) / highest}%` } })),
      ),
    least !== null &&
      el(
        "p.range",
        el("span", cellText(least, 6)),
        mean !== null && el("span", `mean ${cellText(mean, 6)}`),
        el("span", cellText(most, 6)),
      ),
    common.length > 0 && el("ul.shares", common.map(share)),
  ];
}

const columnCard = (total) => (column) =>
  el(
    "section",
    el("header", el("h4", column.name), el("code.hint", column.type)),
    el(
      "p.hint",
      `${whole(column.distinct)} distinct · `,
      el("span", { class: { missing: column.missing } }, `${whole(column.missing)} missing`),
    ),
    distribution(column, total),
  );

export const GridDialog = {
  props: ["name"],
  setup({ name }) {
    const [box, counts, error, shown] = [ref(), ref(null), ref(null), ref(0)];
    const rowsPath = pagePath(`/rows/${encodeURIComponent(name)}`);
    // The summaries read every row, so they are asked for after the first page is in view.
    const summaries = loaded(shown, async (times) => times && get(pagePath(`/columns/${encodeURIComponent(name)}`)));
    let [grid, names, choice, isStale] = [null, [], {}, true];

    async function getRows({ startRow, endRow, sortModel, filterModel, successCallback, failCallback }) {
      choice = {
        sort: sortModel.map(({ colId, sort }) => ({ column: names[colId], direction: sort })),
        where: Object.entries(filterModel).flatMap(([at, filter]) => conditions(names[at], filter)),
      };
      try {
        const page = await post(rowsPath, { start: startRow, count: endRow - startRow, ...choice });
        [counts.value, error.value] = [page, null];
        successCallback(page.rows, page.matching);
        if (isStale) [isStale, shown.value] = [false, shown.value + 1];
      } catch (failure) {
        error.value = failure.message;
        failCallback();
      }
    }

    async function build() {
      const [agGrid, { columns }] = await Promise.all([
        import("../vendor/grid/index.js"),
        post(rowsPath, { count: 0 }),
      ]);
      if (!box.value) return;
      grid?.destroy();
      [names, isStale] = [columns.map(([column]) => column), true];
      const options = {
        theme: agGrid.themeQuartz.withParams(THEME),
        columnDefs: columns.map(columnDefinition),
        defaultColDef: { flex: 1, minWidth: 150, floatingFilter: true, cellDataType: false },
        rowModelType: "infinite",
        datasource: { getRows },
        cacheBlockSize: PAGE_ROWS,
        maxBlocksInCache: 20,
        pagination: true,
        paginationPageSize: PAGE_ROWS,
        paginationPageSizeSelector: false,
        enableCellTextSelection: true,
        ensureDomOrder: true,
      };
      grid = agGrid.createGrid(box.value, options, { modules: [agGrid.AllCommunityModule] });
    }

    const show = () => build().catch((failure) => (error.value = failure.message));
    onMounted(show);
    watch(
      () => session.log?.head,
      () => runningJob() || show(),
    );
    watch(
      () => Boolean(runningJob()),
      (isRunning) => isRunning || show(),
    );
    onBeforeUnmount(() => grid?.destroy());

    const saveAs = (format, label) => ({
      label,
      icon: "download",
      action: () =>
        download(
          withQuery(sessionPath(`/variables/${encodeURIComponent(name)}/download`), {
            format,
            choice: JSON.stringify(choice),
          }),
        ),
    });
    const size = ({ matching, total, columns }) =>
      `${matching < total ? `${whole(matching)} of ` : ""}${counted(total, "row")} · ${counted(columns.length, "column")}`;
    const tools = () => [
      el("span.hint.grow", { role: "status" }, counts.value && size(counts.value)),
      menu("table-menu", "Download", "download", [
        saveAs("csv", "CSV"),
        saveAs("xlsx", "Excel"),
        saveAs("parquet", "Parquet"),
      ]),
    ];
    const body = () => [
      error.value && callout("error", error.value),
      !counts.value &&
        !error.value &&
        spinner(runningJob() ? "Waiting for the session to finish its work…" : "Reading the table…"),
      el(
        ".grid-layout",
        el(".grid", { ref: box }),
        counts.value &&
          el(
            "aside.summaries",
            { "aria-label": "Columns", tabindex: 0 },
            whenLoaded(summaries, "Summarising…", (found) => found.map(columnCard(counts.value.total))),
          ),
      ),
    ];
    return () => h(Modal, { title: name, wide: true, class: "full", onClose: closeDialog }, { tools, default: body });
  },
};
