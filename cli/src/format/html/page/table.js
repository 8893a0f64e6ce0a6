// The table of calls. Only the rows in view exist as elements.

const ROW_HEIGHT = 26;
const ROWS_IN_VIEW = 18;
/** Browsers cap an element's height, so a longer table scrolls several rows for each row's worth of pixels. */
const TALLEST_SPACER = 8e6;

const valueText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** What the call did, if it has an effect; else its arguments. */
function gist(call, { args = {}, out = {}, bytes, grid, block, pointers = [] }) {
  const named = (...roles) => pointers.filter(([role]) => roles.includes(role)).map(([, address, name]) => name || address);
  if (grid) {
    const shape = (axes) => axes.join("×").replace(/(×1)+$/, "");
    return `${unqualified(names[calls.kernel[call]])}<<<${shape(grid)}, ${shape(block)}>>>(${named("argument").join(", ")})`;
  }
  if (!pointers.length) return Object.entries({ ...args, ...out }).map(([name, value]) => `${name}=${valueText(value)}`).join(" ");
  const route = [...named("source").slice(0, 1), ...named("target", "allocated", "freed").slice(0, 1)].join(" → ");
  return bytes === undefined ? route : `${roundBytes(bytes)} ${route}`;
}

const table = {
  calls: allCalls,
  first: 0,
  searches: 0,

  get lastFirst() {
    return Math.max(this.calls.length - ROWS_IN_VIEW, 0);
  },

  get scrollRange() {
    return byId("scroller").scrollHeight - byId("scroller").clientHeight;
  },

  list(found) {
    this.calls = found;
    byId("spacer").style.height = `${Math.min(found.length * ROW_HEIGHT, TALLEST_SPACER)}px`;
    byId("matches").ariaBusy = false;
    byId("grid").ariaRowCount = found.length + 1;
    byId("matches").textContent = (found === allCalls ? "" : `${grouped(found.length)} of `) + counted(callCount, "recorded call");
    this.scrollTo(found.indexOf(selection.call) - ROWS_IN_VIEW / 2);
  },

  async filter() {
    const turn = ++this.searches;
    const isStale = () => turn !== this.searches;
    Object.assign(byId("matches"), { textContent: "Searching…", ariaBusy: true });
    const found = await search(byId("search").value, byId("only-failed").checked, isStale);
    if (!isStale()) this.list(found);
  },

  scrollTo(first) {
    this.first = clamp(first, 0, this.lastFirst);
    byId("scroller").scrollTop = (this.first / (this.lastFirst || 1)) * this.scrollRange;
    this.ownScroll = byId("scroller").scrollTop;
    this.draw();
  },

  onScroll() {
    // A pixel may stand for several rows, so the echo of `scrollTo` would move the table.
    if (byId("scroller").scrollTop === this.ownScroll) return;
    this.ownScroll = null;
    this.first = clamp(Math.round((byId("scroller").scrollTop / (this.scrollRange || 1)) * this.lastFirst), 0, this.lastFirst);
    this.draw();
  },

  onKey(event) {
    const at = this.calls.indexOf(selection.call);
    const moves = { ArrowDown: 1, ArrowUp: -1, PageDown: ROWS_IN_VIEW, PageUp: -ROWS_IN_VIEW, Home: -Infinity, End: Infinity };
    if (event.key === "Enter" && at >= 0) showInTimeline(selection.call);
    if (!(event.key in moves) || !this.calls.length) return;
    event.preventDefault();
    selection.set(this.calls[clamp((at < 0 ? this.first - 1 : at) + moves[event.key], 0, this.calls.length - 1)]);
  },

  follow(call) {
    const at = this.calls.indexOf(call);
    const isNear = at >= this.first - 1 && at <= this.first + ROWS_IN_VIEW;
    if (at < 0) this.draw();
    else this.scrollTo(isNear ? clamp(this.first, at - ROWS_IN_VIEW + 1, at) : at - ROWS_IN_VIEW / 2);
  },

  row(call, index) {
    const details = loadedDetails(call);
    const cells = [
      span("number muted", instant(calls.time[call])),
      span("number muted", calls.status[call] ? duration(calls.duration[call]) : ""),
      span("", names[calls.api[call]]),
      span("", failed(call) && span("toned error", `${statusOf(call)} `), details && gist(call, details)),
      span("muted", unqualified(placeOf(call).replace(/^\S*\//, ""))),
    ];
    for (const cell of cells) Object.assign(cell, { role: "gridcell", title: cell.textContent });
    const severity = findingsAt.get(call)?.[0].severity;
    const className = severity ? `row flagged ${severity}` : "row";
    const aria = { role: "row", ariaRowIndex: this.first + index + 2, ariaSelected: call === selection.call };
    return element("div", { id: `call-${call}`, className, onclick: () => selection.set(call), ...aria }, cells);
  },

  draw() {
    const shown = [...this.calls.subarray(this.first, this.first + ROWS_IN_VIEW)];
    byId("rows").replaceChildren(...shown.map(this.row, this));
    byId("grid").setAttribute("aria-activedescendant", shown.includes(selection.call) ? `call-${selection.call}` : "");
    const waiting = shown.map((call) => calls.block[call]).filter((number) => !blocks[number].lines);
    byId("grid").ariaBusy = waiting.length > 0;
    if (waiting.length) Promise.all(waiting.map(detailLines)).then(() => this.draw());
  },
};

function searchFor(query) {
  byId("search").value = query;
  byId("only-failed").checked = false;
  return table.filter();
}

async function showInTable(call) {
  if (!table.calls.includes(call)) await searchFor("");
  selection.set(call);
  byId("calls").scrollIntoView();
  byId("grid").focus({ preventScroll: true });
}

function showTable() {
  byId("scroller").onscroll = () => table.onScroll();
  byId("grid").onkeydown = (event) => table.onKey(event);
  byId("search").oninput = byId("only-failed").onchange = () => table.filter();
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === byId("search")) return;
    event.preventDefault();
    byId("search").focus();
  });
  selection.listeners.push((call) => table.follow(call));
  table.list(allCalls);
}
