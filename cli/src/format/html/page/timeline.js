// Calls as bars, in one lane for each thread and one for each stream.

const CATEGORIES = [
  ["launch", /Launch/],
  ["copy", /Memcpy|Memset|Prefetch/],
  ["memory", /Alloc|alloc|Free|Register|register|Map|Unmap/],
  ["wait", /Synchronize|Wait|Query/],
  ["other", /^/],
];
const categories = [];
const categoryOf = (api) => (categories[api] ??= CATEGORIES.find(([, pattern]) => pattern.test(names[api]))[0]);

const endOf = (call) => calls.time[call] + calls.duration[call];
const describeCall = (call) =>
  `${titleOf(call)}\n${statusOf(call)} · at ${instant(calls.time[call])} · took ${duration(calls.duration[call])}\n${placeOf(call)}`;

class Lane {
  height = 28;
  calls = [];
  /** Drawn over the rest, so that one failure among a million calls still shows. */
  failures = [];

  constructor(label) {
    this.label = label;
  }

  add(call) {
    this.calls.push(call);
    if (failed(call)) this.failures.push(call);
  }

  draw(context, view, y) {
    this.drawBars(context, view, y, this.calls, 1);
    this.drawBars(context, view, y, this.failures, 3);
    const [left, right] = [view.x(calls.time[selection.call]), view.x(endOf(selection.call))];
    if (this.holdsSelection && right > 0 && left < view.width) {
      const from = Math.max(left, 0);
      Object.assign(context, { strokeStyle: palette.text, lineWidth: 1.5 });
      context.strokeRect(from - 1, y + 4, clamp(right - from, 2, view.width) + 2, this.height - 7);
    }
  }

  /** Draws at most one bar for each pixel, so the cost does not grow with the number of calls. */
  drawBars(context, view, y, list, leastWidth) {
    const after = (x, from) => {
      const time = view.timeAt(x);
      return bisect(list.length, (index) => calls.time[list[index]] >= time, from);
    };
    for (let index = Math.max(after(view.gutter) - 1, 0); index < list.length; ) {
      const call = list[index];
      const left = Math.max(Math.floor(view.x(calls.time[call])), view.gutter - leastWidth);
      if (left > view.width) break;
      const width = clamp(Math.round(view.x(endOf(call))) - left, leastWidth, view.width);
      context.fillStyle = palette[failed(call) ? "error" : categoryOf(calls.api[call])];
      context.fillRect(left, y + 5, width > 4 ? width - 1 : width, this.height - 9);
      if (width > 60) {
        const [title, room] = [unqualified(names[calls.kernel[call]]) || names[calls.api[call]], Math.floor((width - 12) / 6.7)];
        context.fillStyle = palette.panel;
        context.fillText(title.length > room ? `${title.slice(0, room - 1)}…` : title, left + 7, y + 15, width - 10);
      }
      // The last call that starts under this bar is the only one of them that may reach far beyond it.
      index = Math.max(index + 1, after(left + width, index) - 1);
    }
  }

  pick(time, slack) {
    const distance = (call) => Math.max(calls.time[call] - time, time - endOf(call), 0);
    for (const list of [this.failures, this.calls]) {
      const next = bisect(list.length, (index) => calls.time[list[index]] > time);
      const [call] = list.slice(Math.max(next - 1, 0), next + 1).sort((a, b) => distance(a) - distance(b));
      if (distance(call) <= slack) return { call, text: describeCall(call) };
    }
  }
}

/** A default stream is one for each device, and a per-thread one is one for each thread too. */
function streamLabel(call) {
  const name = names[calls.stream[call]];
  if (name.startsWith("0x")) return `stream ${name}`;
  const device = calls.device[call] ? ` · GPU ${calls.device[call] - 1}` : "";
  return (name === "per-thread" ? `stream of ${calls.thread[call]}` : `${name} stream`) + device;
}

function lanesOf(process) {
  const [threads, streams] = [new Map(), new Map()];
  const laneIn = (lanes, key, label) => lanes.get(key) ?? lanes.set(key, new Lane(label)).get(key);
  let [threadLane, streamLane, previous] = [null, null, -1];
  for (let call = process.first; call < process.end; call++) {
    const [thread, stream] = [calls.thread[call], calls.stream[call]];
    if (!threadLane || thread !== calls.thread[call - 1]) threadLane = laneIn(threads, thread, `thread ${thread}`);
    threadLane.add(call);
    if (!stream) continue;
    if (stream !== calls.stream[previous] || thread !== calls.thread[previous] || calls.device[call] !== calls.device[previous]) {
      const label = streamLabel(call);
      streamLane = laneIn(streams, label, label);
    }
    streamLane.add(call);
    previous = call;
  }
  Object.assign(process, { threads, streams });
  return [...threads.values(), ...streams.values()];
}

function showInTimeline(call) {
  const length = Math.max(calls.duration[call] * 8, (viewport.whole / callCount) * 60);
  viewport.show((calls.time[call] + endOf(call) - length) / 2, length);
  selection.set(call);
  byId("timeline").scrollIntoView();
  byId("lanes").focus({ preventScroll: true });
}

function showTimeline() {
  const view = new TrackView(byId("lanes"), underHeadings(lanesOf));
  let [first, last] = [callCount ? Infinity : 0, 0];
  for (let call = 0; call < callCount; call++) {
    first = Math.min(first, calls.time[call]);
    last = Math.max(last, endOf(call));
  }
  for (const { offset, memory } of processes) for (const { points } of memory) first = Math.min(first, offset + points[0][0]);
  viewport.cover(first, last);

  byId("zoom-in").onclick = () => viewport.zoom(0.5);
  byId("zoom-out").onclick = () => viewport.zoom(2);
  byId("zoom-fit").onclick = () => viewport.fit();
  const swatch = (label, colour) => span("", element("i", { style: `background: var(--${colour})` }), label);
  byId("legend").append(...CATEGORIES.map(([name]) => swatch(name, name)), swatch("failed", "error"));
  byId("selection").append(span("muted", "No call selected"));

  selection.listeners.push((call) => {
    const { threads, streams } = processOf(call);
    const lanes = [threads.get(calls.thread[call]), calls.stream[call] && streams.get(streamLabel(call))];
    for (const track of view.tracks) track.holdsSelection = lanes.includes(track);
    if (!view.drag) view.reveal(lanes[0]);
    const inView = endOf(call) >= viewport.start && calls.time[call] <= viewport.start + viewport.length;
    viewport.show(inView ? viewport.start : calls.time[call] - viewport.length / 2, viewport.length);
    const status = span(failed(call) ? "toned error" : "muted", ` ${statusOf(call)} `);
    byId("selection").replaceChildren(link(names[calls.api[call]], () => showInTable(call)), status, span("muted", `· ${placeOf(call)}`));
  });
}
