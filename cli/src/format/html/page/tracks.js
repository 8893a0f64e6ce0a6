// A canvas of labelled rows over a time axis. The timeline and the memory chart are two of these, zoomed together.
// A track has a `label` and a `height`; unless it is a heading, it can `draw` itself and `pick` what lies at a time.

const AXIS_HEIGHT = 26;
const SHORTEST_SPAN = 200;
const FONT = '11px ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace';

const palette = {};

/** A canvas cannot read CSS variables, so an element resolves them. */
function readPalette() {
  const probe = document.body.appendChild(span(""));
  for (const name of "panel sunken line text muted accent error warning note launch copy memory wait other".split(" ")) {
    probe.style.color = `var(--${name})`;
    palette[name] = getComputedStyle(probe).color;
  }
  probe.remove();
}

const viewport = {
  views: [],
  cover(first, last) {
    const margin = Math.max((last - first) * 0.015, SHORTEST_SPAN);
    [this.first, this.whole] = [first - margin, last - first + 2 * margin];
    this.fit();
  },
  fit() {
    this.show(this.first, this.whole);
  },
  show(start, length) {
    this.length = clamp(length, SHORTEST_SPAN, this.whole);
    this.start = clamp(start, this.first, this.first + this.whole - this.length);
    this.redraw();
  },
  /** `anchor` is the part of the width that stays where it is. */
  zoom(factor, anchor) {
    const selected = (calls.time[selection.call] - this.start) / this.length;
    anchor ??= selected >= 0 && selected <= 1 ? selected : 0.5;
    const length = clamp(this.length * factor, SHORTEST_SPAN, this.whole);
    this.show(this.start + (this.length - length) * anchor, length);
  },
  pan(part) {
    this.show(this.start + this.length * part, this.length);
  },
  redraw() {
    this.frame ||= requestAnimationFrame(() => {
      this.frame = 0;
      for (const view of this.views) view.draw();
    });
  },
};

class TrackView {
  constructor(host, tracks) {
    Object.assign(this, { host, tracks, canvas: element("canvas") });
    const height = tracks.reduce((top, track) => (track.top = top) + track.height, AXIS_HEIGHT);
    host.append(element("div", { style: `height: ${height}px` }, this.canvas));
    host.ariaLabel += `: ${tracks.map((track) => track.label).join(", ")}`;
    viewport.views.push(this);
    new ResizeObserver(() => viewport.redraw()).observe(host);
    host.onscroll = () => viewport.redraw();
    host.onkeydown = (event) => this.onKey(event);
    this.canvas.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    this.canvas.onpointerdown = (event) => {
      this.drag = { x: event.offsetX, start: viewport.start, moved: false };
      this.canvas.setPointerCapture(event.pointerId);
    };
    this.canvas.onpointermove = (event) => (this.drag ? this.onDrag(event) : this.onHover(event));
    this.canvas.onpointerup = (event) => {
      const call = this.drag?.moved ? -1 : this.pick(event)?.call;
      if (call >= 0) selection.set(call);
      this.drag = null;
    };
    this.canvas.onpointercancel = () => (this.drag = null);
    this.canvas.onpointerleave = () => (byId("tooltip").hidden = true);
  }

  x(time) {
    return this.gutter + ((time - viewport.start) / viewport.length) * (this.width - this.gutter);
  }

  timeAt(x) {
    return viewport.start + ((x - this.gutter) / (this.width - this.gutter)) * viewport.length;
  }

  reveal(track) {
    const { host } = this;
    host.scrollTop = clamp(host.scrollTop, track.top + track.height - host.clientHeight, track.top - AXIS_HEIGHT);
  }

  pick({ offsetX, offsetY }) {
    const y = offsetY + this.host.scrollTop;
    const track = offsetY > AXIS_HEIGHT && offsetX > this.gutter && this.tracks.find(({ top, height }) => y < top + height);
    return track?.pick?.(this.timeAt(offsetX), this.timeAt(offsetX + 4) - this.timeAt(offsetX));
  }

  onKey(event) {
    const step = (by) => {
      const next = selection.call < 0 ? allCalls[0] : allCalls[allCalls.indexOf(selection.call) + by];
      if (next !== undefined) selection.set(next);
    };
    const action = {
      ArrowLeft: () => viewport.pan(-0.15),
      ArrowRight: () => viewport.pan(0.15),
      "+": () => viewport.zoom(0.5),
      "=": () => viewport.zoom(0.5),
      "-": () => viewport.zoom(2),
      0: () => viewport.fit(),
      "[": () => step(-1),
      "]": () => step(1),
      Enter: () => selection.call >= 0 && showInTable(selection.call),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    action();
  }

  /** A plain wheel is left to scroll the page. */
  onWheel(event) {
    const plot = this.width - this.gutter;
    if (event.ctrlKey || event.metaKey) {
      viewport.zoom(Math.exp(clamp(event.deltaY, -50, 50) / 100), clamp((event.offsetX - this.gutter) / plot, 0, 1));
    } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) viewport.pan(event.deltaX / plot);
    else return;
    event.preventDefault();
  }

  onDrag({ offsetX }) {
    this.drag.moved ||= Math.abs(offsetX - this.drag.x) > 3;
    if (this.drag.moved) viewport.show(this.drag.start + this.timeAt(this.drag.x) - this.timeAt(offsetX), viewport.length);
  }

  onHover(event) {
    const [tooltip, picked] = [byId("tooltip"), this.pick(event)];
    tooltip.hidden = !picked;
    if (!picked) return;
    tooltip.textContent = picked.text;
    tooltip.style.left = `${clamp(event.clientX + 12, 0, innerWidth - 440)}px`;
    tooltip.style.top = `${Math.min(event.clientY + 16, innerHeight - tooltip.offsetHeight)}px`;
  }

  draw() {
    const { canvas, host } = this;
    const [width, height] = [host.clientWidth, host.clientHeight];
    Object.assign(this, { width, gutter: Math.min(190, Math.round(width / 3)) });
    canvas.style.height = `${height}px`;
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(context, { font: FONT, textBaseline: "middle" });
    const fill = (colour, ...box) => {
      context.fillStyle = palette[colour];
      context.fillRect(...box);
    };

    const ticks = this.ticks();
    for (const { x } of ticks) fill("sunken", x, 0, 1, height);
    for (const track of this.tracks) {
      const y = track.top - host.scrollTop;
      if (y + track.height < AXIS_HEIGHT || y > height) continue;
      track.draw?.(context, this, y);
      fill(track.draw ? "panel" : "sunken", 0, y, track.draw ? this.gutter : width, track.height);
      fill("line", 0, y, width, 1);
      context.fillStyle = palette.text;
      context.fillText(track.label, 14, y + 14, track.draw ? this.gutter - 20 : width);
      context.fillStyle = palette.muted;
      if (track.remark) context.fillText(track.remark, 14, y + 32, this.gutter - 20);
    }
    fill("sunken", 0, 0, width, AXIS_HEIGHT);
    fill("line", this.gutter, 0, 1, height);
    context.fillStyle = palette.muted;
    context.fillText("Host time", 14, AXIS_HEIGHT / 2);
    for (const { x, label } of ticks) {
      if (x + context.measureText(label).width + 6 < width) context.fillText(label, x + 5, AXIS_HEIGHT / 2);
      context.fillRect(x, AXIS_HEIGHT - 6, 1, 6);
    }
    this.drawMarks(context, height);
  }

  /** Findings on the axis, and a line through the selected call. */
  drawMarks(context, height) {
    for (const [call, [finding]] of [...findingsAt].reverse()) {
      const x = this.x(calls.time[call]);
      if (x < this.gutter) continue;
      context.fillStyle = palette[finding.severity];
      context.fill(new Path2D(`M${x} ${AXIS_HEIGHT + 3} l-5 -8 h10 z`));
    }
    const x = this.x(calls.time[selection.call]);
    context.fillStyle = palette.accent;
    if (x >= this.gutter) context.fillRect(Math.floor(x), AXIS_HEIGHT, 1, height);
  }

  ticks() {
    const least = this.timeAt(120) - this.timeAt(0);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = Math.max(1, [1, 2, 5, 10].find((multiple) => multiple * power >= least) * power);
    const end = viewport.start + viewport.length;
    const [size, unit] = end >= 1e9 ? [1e9, "s"] : end >= 1e6 ? [1e6, "ms"] : [1e3, "µs"];
    const digits = Math.max(0, Math.ceil(Math.log10(size / step) - 1e-9));
    const first = Math.ceil(Math.max(viewport.start, 0) / step) * step;
    return Array.from({ length: Math.floor((end - first) / step) + 1 }, (_, index) => first + index * step).map((time) => ({
      x: Math.round(this.x(time)),
      label: `${(time / size).toFixed(digits)} ${unit}`,
    }));
  }
}

/** With several processes, each one's tracks go under its name. */
function underHeadings(tracksOf) {
  return processes.flatMap((process, index) => {
    const tracks = tracksOf(process, index);
    return processes.length > 1 && tracks.length ? [{ label: process.label, height: 26 }, ...tracks] : tracks;
  });
}
