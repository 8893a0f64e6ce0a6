// The top of the page: the verdict, the findings and how each process ended.

/** How many findings start unfolded. */
const OPEN_FINDINGS = 10;

function showVerdict() {
  const { summary } = report;
  const tally = (count, word, tone) => count > 0 && span(`toned ${tone}`, counted(count, word));
  const failures = processes.filter((process) => process.failed).length;
  const opening = summary.complete
    ? !summary.errors && (summary.calls ? span(failures ? "" : "toned clean", "No errors found") : "No CUDA calls were seen")
    : span("toned warning", "Checking was incomplete");
  const parts = [
    opening,
    tally(summary.errors, "error", "error"),
    tally(summary.warnings, "warning", "warning"),
    tally(summary.notes, "note", "note"),
    failures > 0 && span("toned error", counted(failures, "process failed", "processes failed")),
  ].filter(Boolean);
  byId("verdict").append(...parts.flatMap((part) => [span("muted", " · "), part]).slice(1));
  byId("totals").textContent = [
    `${counted(summary.calls, "CUDA call")} (${grouped(summary.failed_calls)} failed) in ${counted(summary.processes, "process", "processes")}`,
    counted(summary.allocations, "allocation"),
    counted(summary.copies, "copy", "copies"),
    counted(summary.launches, "launch", "launches"),
    ...(summary.suppressed ? [`${counted(summary.suppressed, "finding")} suppressed`] : []),
  ].join(" · ");
  byId("caveats").append(...report.caveats.map((caveat) => element("li", {}, caveat)));
  byId("command").textContent = processes[0]?.command ?? "";
  document.title = `umtrace: ${byId("verdict").textContent}`;
}

function placeExcerpt({ place, label, source, call }, index) {
  const links = call < 0 ? [] : [link("timeline", () => showInTimeline(call)), link("call", () => showInTable(call))];
  const heading = [span("mono muted", place), span(index ? "" : "toned", label), span("links", links)];
  return element("div", { className: "place" }, element("p", {}, heading), source && element("code", {}, source.trim()));
}

function findingBody(finding) {
  const fact = (name, text) => (text ? [span("muted", `${name} `), span("", prose(text))] : []);
  const body = element(
    "div",
    { className: "body" },
    element("div", {}, finding.places.map(placeExcerpt)),
    element(
      "div",
      { className: "facts" },
      fact("In", processes.length > 1 && finding.whose),
      fact("Kernel", finding.kernel),
      fact("CUDA returned", finding.returned),
      fact("Help", finding.help),
    ),
  );
  if (finding.rule === "extent-overflow") {
    body.ariaBusy = true;
    drawExtent(finding).then((figure) => {
      body.ariaBusy = false;
      if (figure) body.prepend(figure);
    });
  }
  return body;
}

function unfold(finding) {
  if (!finding.card.querySelector(".body")) finding.card.append(findingBody(finding));
  finding.card.open = true;
}

function showFinding(finding) {
  unfold(finding);
  if (finding.severity === "note") byId("notes").open = true;
  finding.card.scrollIntoView();
  finding.card.firstChild.focus({ preventScroll: true });
}

function showFindings() {
  // Frameworks leave dozens of notes, which would push the rest of the page out of sight.
  const heading = element("summary", {}, `${counted(report.summary.notes, "note")}: advice, and failures that programs often provoke on purpose`);
  const notes = element("details", { id: "notes", open: report.showNotes }, heading);
  report.findings.forEach((finding, index) => {
    const summary = element(
      "summary",
      {},
      span("badge", `${finding.severity}[${finding.rule}]`),
      span("message", prose(finding.message)),
      finding.count > 1 && span("muted", counted(finding.count, "time")),
    );
    const ontoggle = () => finding.card.open && unfold(finding);
    finding.card = element("details", { className: `panel finding ${finding.severity}`, ontoggle }, summary);
    if (index < OPEN_FINDINGS && (finding.severity !== "note" || report.showNotes)) unfold(finding);
    (finding.severity === "note" ? notes : byId("findings")).append(finding.card);
  });
  if (report.summary.notes) byId("findings").append(notes);
}

function showProcesses() {
  for (const process of processes) {
    // A call that never returned tells more than a later one on another thread.
    const inFlight = calls.status.subarray(process.first, process.end).lastIndexOf(0);
    const last = inFlight >= 0 ? process.first + inFlight : process.end - 1;
    const cell = (className, ...children) => element("td", { className }, ...children);
    const row = [
      cell("", process.label, span("muted", ` on ${process.host}`)),
      Object.assign(cell("mono", process.command), { title: process.command }),
      cell("number", grouped(process.calls)),
      cell(process.failed ? "toned error" : "", process.ending),
      cell("", last >= 0 && link(names[calls.api[last]], () => showInTable(last)), inFlight >= 0 && " never returned"),
    ];
    byId("process-rows").append(element("tr", {}, row));
  }
}
