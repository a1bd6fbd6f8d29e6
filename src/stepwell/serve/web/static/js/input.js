// A file or database that was added, with what the loader inferred.
import { openDialog } from "./app_state.js";
import { Cell, openGrid } from "./cell.js";
import { ReplayDialog } from "./dialogs.js";
import { bytes, isTable, sentence } from "./format.js";
import { session } from "./session_state.js";
import { button, callout, el, h, icon, markup, ref } from "./ui.js";

export const INPUT_ICONS = { path: "draft", folder: "folder", frame: "table_chart", database: "database" };

const sampleTable = ({ columns, rows }) =>
  el(
    ".table-box.sample",
    { tabindex: 0 },
    el(
      "table.plain",
      el(
        "thead",
        el(
          "tr",
          columns.map(([name, type]) => el("th", name, el("code", type))),
        ),
      ),
      el(
        "tbody",
        rows.map((row) =>
          el(
            "tr",
            row.map((text) => el("td", text)),
          ),
        ),
      ),
    ),
  );

export const InputEntry = {
  props: ["entry"],
  setup(props) {
    const showsCode = ref(false);
    return () => {
      const { id, name, size, origin, cell, sample } = props.entry;
      const [variableName, variable] = Object.entries(cell?.changes ?? {})[0] ?? [];
      const facts = [variable && (variable.size || variable.type), size > 0 && bytes(size)].filter(Boolean).join(" · ");
      const toggle = () => (showsCode.value = !showsCode.value);
      const summary = cell?.error
        ? callout(
            "error",
            el("p", sentence(cell.error)),
            el("p.hint", "It is not loaded as a table, but cells can read it by its name."),
          )
        : [
            sample ? sampleTable(sample) : variable?.shape && el("p.column-types", variable.shape),
            markup(cell?.output_html, { class: "inferred" }),
          ];
      return el(
        "article.entry.input-entry",
        { id, tabindex: -1, "aria-label": `Input ${name}` },
        el(
          "header",
          el("span.tile", icon(origin === "path" && isTable(variable) ? "table_chart" : INPUT_ICONS[origin])),
          el(".grow", el("h2", name), el("p.hint", variable && [el("code", variableName), " · "], facts)),
          isTable(session.log.variables[variableName]) &&
            button("Open", "table", () => openGrid(variableName), { class: "quiet" }),
          origin !== "database" && button("Replace", "swap_horiz", () => openDialog(ReplayDialog), { class: "quiet" }),
          cell &&
            button("Code", "code", toggle, { class: "quiet", "aria-expanded": showsCode.value, "data-key": "working" }),
        ),
        showsCode.value ? h(Cell, { cell }) : summary,
      );
    };
  },
};
