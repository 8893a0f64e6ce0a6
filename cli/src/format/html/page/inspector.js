// Everything that the page knows of the selected call.

function fields(title, entries) {
  const rows = entries.filter(([, value]) => value).flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
  return rows.length ? [element("h4", {}, title), element("dl", {}, rows)] : [];
}

/** An allocation's name leads to its history. */
function pointerField([role, address, name]) {
  return [role, [name && link(name, () => searchFor(name.split("+")[0])), name && " ", address]];
}

async function inspect(call) {
  byId("inspector").ariaBusy = true;
  const { args = {}, out = {}, bytes, grid, block, shared, pointers = [] } = await detailsOf(call);
  if (call !== selection.call) return;
  byId("inspector").ariaBusy = false;
  const values = (map) => Object.entries(map).map(([name, value]) => [name, valueText(value)]);
  const findings = (findingsAt.get(call) ?? []).map((finding) => link(`${finding.severity}[${finding.rule}]`, () => showFinding(finding)));
  const frames = stacks[calls.stack[call]].frames.map((frame) => element("li", {}, names[frame]));
  byId("inspector").replaceChildren(
    element("h3", {}, names[calls.api[call]]),
    element("p", { className: failed(call) ? "toned error" : "muted" }, statusOf(call)),
    ...[...findings, link("Show in the timeline", () => showInTimeline(call))].map((button) => element("p", {}, button)),
    ...fields("Call", [
      ["process", processOf(call).label],
      ["seq", String(calls.seq[call])],
      ["thread", String(calls.thread[call])],
      ["device", calls.device[call] && String(calls.device[call] - 1)],
      ["stream", names[calls.stream[call]]],
    ]),
    ...fields("Effect", [
      ["kernel", names[calls.kernel[call]]],
      ["grid", grid?.join(" × ")],
      ["block", block?.join(" × ")],
      ["shared", shared > 0 && exactBytes(BigInt(shared))],
      ["size", bytes !== undefined && exactBytes(BigInt(bytes))],
      ...pointers.map(pointerField),
    ]),
    ...fields("Arguments", values(args)),
    ...fields("Results", values(out)),
    ...(frames.length ? [element("h4", {}, "Stack"), element("ol", { className: "mono" }, frames)] : []),
  );
}

function showInspector() {
  byId("inspector").append(span("muted", "Select a call to see its arguments and its stack."));
  selection.listeners.push(inspect);
}
