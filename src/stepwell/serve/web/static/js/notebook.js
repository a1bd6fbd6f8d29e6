// The scrolling column of entries. It stays at the end while work streams in, unless the reader has scrolled away.
import { isStarting, upload } from "./actions.js";
import { CellEntry } from "./cell.js";
import { counted } from "./format.js";
import { InputEntry } from "./input.js";
import { Outcome } from "./outcome.js";
import { session, showEarlier } from "./session_state.js";
import { TurnEntry } from "./turn.js";
import { button, callout, el, emptyState, h, onBeforeUnmount, onMounted, ref, spinner, watch, withCode } from "./ui.js";
import { welcome } from "./welcome.js";
import { WorkUnderWay } from "./work_under_way.js";

const NoticeEntry = ({ entry }) => el(".entry", callout("info", withCode(entry.text)));
NoticeEntry.props = ["entry"];
const ENTRIES = { cell: CellEntry, input: InputEntry, turn: TurnEntry, notice: NoticeEntry };

function content() {
  const { log } = session;
  if (session.fault && !log) return [emptyState("search_off", "This session cannot be opened", session.fault)];
  if (isStarting.value) return [spinner("Starting a session…")];
  if (session.id && !log) return [spinner("Opening the session…")];
  const earlier = log ? log.total - log.entries.length : 0;
  return [
    !log?.total && !session.jobs.length && !upload.value && welcome(),
    earlier > 0 &&
      button(`Show earlier (${counted(earlier, "more item")})`, "expand_less", showEarlier, { class: "earlier" }),
    (log?.entries ?? []).map((entry) => h(ENTRIES[entry.kind], { entry, key: entry.id })),
    h(Outcome),
    h(WorkUnderWay),
    session.fault && callout("error", session.fault),
  ];
}

export const Notebook = {
  setup() {
    const scroller = ref();
    let [isAtEnd, lastTop] = [true, 0];
    const toEnd = () =>
      isAtEnd &&
      (session.log?.total || session.jobs.length) &&
      (scroller.value.scrollTop = scroller.value.scrollHeight);
    const onScroll = ({ target }) => {
      const distance = target.scrollHeight - target.scrollTop - target.clientHeight;
      isAtEnd = distance < 8 || (isAtEnd && target.scrollTop >= lastTop);
      lastTop = target.scrollTop;
    };
    // Opening a fold must not move the page under the reader.
    const onClick = (event) => event.target.closest("summary, .entry-tools, [aria-expanded]") && (isAtEnd = false);
    const resizing = new ResizeObserver(toEnd);
    onMounted(() => [scroller.value, scroller.value.firstElementChild].forEach((box) => resizing.observe(box)));
    onBeforeUnmount(() => resizing.disconnect());
    watch(
      () => session.jobs.length,
      (now, before) => (isAtEnd ||= now > before),
    );
    return () => el(".scroller", { ref: scroller, onScroll, onClick }, el(".notebook", ...content()));
  },
};
