// Live bytes over time, in one row for each device and kind of memory. A point is [time, bytes, seq].

class Level {
  height = 64;

  constructor(process, { label, points }) {
    Object.assign(this, { process, label, points, offset: processes[process].offset });
    this.peak = points.reduce((peak, point) => (point[1] > peak[1] ? point : peak));
    this.remark = `peak ${roundBytes(this.peak[1])}`;
  }

  /** The index of the point in force at `time`; -1 before the first. */
  indexAt(time) {
    return bisect(this.points.length, (index) => this.points[index][0] + this.offset > time) - 1;
  }

  draw(context, view, y) {
    const floor = y + this.height;
    const x = (time) => clamp(view.x(time), 0, view.width + 2);
    const path = new Path2D();
    let level = floor;
    const shown = this.points.slice(Math.max(this.indexAt(viewport.start), 0), this.indexAt(view.timeAt(view.width)) + 1);
    for (const [time, bytes] of shown) {
      path.lineTo(x(time + this.offset), level);
      path.lineTo(x(time + this.offset), (level = floor - ((this.height - 10) * bytes) / (this.peak[1] || 1)));
    }
    const end = x(endOf(processes[this.process].end - 1) || Infinity);
    path.lineTo(end, level);
    Object.assign(context, { strokeStyle: palette.memory, fillStyle: palette.memory, lineWidth: 1.5, lineJoin: "bevel" });
    context.stroke(path);
    path.lineTo(end, floor);
    context.globalAlpha = 0.18;
    context.fill(path);
    context.globalAlpha = 1;
  }

  pick(time) {
    const [since, bytes, seq] = this.points[this.indexAt(time)] ?? [];
    if (seq === undefined) return;
    return { call: findCall(this.process, seq), text: `${exactBytes(bytes)}\nsince ${instant(since + this.offset)}` };
  }

  peakLink() {
    const call = findCall(this.process, this.peak[2]);
    const owner = processes.length > 1 ? `${processes[this.process].label} · ` : "";
    const bytes = exactBytes(this.peak[1]);
    return span("", span("muted", `Peak of ${owner}${this.label}: `), call < 0 ? bytes : link(bytes, () => showInTable(call)));
  }
}

function showMemory() {
  const highestFirst = (a, b) => b.peak[1] - a.peak[1];
  const tracks = underHeadings((process, index) => process.memory.map((series) => new Level(index, series)).sort(highestFirst));
  byId("levels").hidden = !tracks.length;
  if (!tracks.length) return byId("peaks").append(span("muted", "No allocations were recorded."));
  new TrackView(byId("levels"), tracks);
  byId("peaks").append(...tracks.filter((track) => track.peak).map((track) => track.peakLink()));
}
