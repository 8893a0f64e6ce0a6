// An overflowing transfer, drawn against its allocation. Addresses are BigInts, so the numbers are exact.

const pitchOf = (args, role) => args[role === "source" ? "spitch" : "dpitch"] ?? args.pitch ?? args.dstPitch;

/** The bytes from a side's first to its last: in a 2D call, the gaps between rows count too. */
function reach({ args = {}, bytes }, role) {
  const pitch = pitchOf(args, role);
  const rows = BigInt(args.height ?? args.Height ?? 0);
  return pitch && rows ? BigInt(pitch) * (rows - 1n) + BigInt(bytes) / rows : BigInt(bytes);
}

/** Of the sides that leave the allocation, the nearest; as offsets from its base. */
function overflowingSide(transfer, base, size) {
  const gap = ({ start }) => (start < 0n ? -start : start > size ? start - size : 0n);
  const sides = (transfer.pointers ?? [])
    .filter(([role]) => role === "target" || role === "source")
    .map(([role, address, name, bytes]) => {
      const start = BigInt(address) - base;
      return { role, name, start, end: start + reach({ ...transfer, bytes: bytes ?? transfer.bytes }, role) };
    });
  // A side that lies wholly elsewhere, such as the host's, is not the one at fault if another touches the allocation.
  const touching = sides.filter((side) => side.end > 0n && side.start < size);
  const leaving = (touching.length ? touching : sides).filter((side) => side.start < 0n || side.end > size);
  return leaving.sort((a, b) => Number(gap(a) - gap(b)))[0];
}

function extentFigure(name, size, { role, start, end }, lacksPitch) {
  const [low, high] = [start < 0n ? start : 0n, end > size ? end : size].map(Number);
  const bar = (className, from, to) => {
    const percent = (bytes) => (100 * Number(bytes)) / (high - low);
    const style = `left: min(${percent(Number(from) - low)}%, 100% - 3px); width: ${percent(to - from)}%`;
    return to > from && element("i", { className, style });
  };
  const within = (offset) => (offset < start ? start : offset > end ? end : offset);
  const excess = [
    start < 0n && `begins ${exactBytes(-start)} before the start`,
    end > size && `ends ${lacksPitch ? "at least " : ""}${exactBytes(end - size)} past the end`,
  ];
  return element(
    "figure",
    { className: "extent" },
    span("", name),
    span("rail", bar("held", 0n, size)),
    span("number", exactBytes(size)),
    span("", role === "source" ? "read" : "written"),
    span("rail", bar("inside", within(0n), within(size)), bar("outside", start, within(0n)), bar("outside", within(size), end)),
    span("number", exactBytes(end - start)),
    element("figcaption", {}, start > 0n && `starts at offset ${grouped(start)} and `, span("toned", excess.filter(Boolean).join(" and "))),
  );
}

/** Nothing if the trace lacks the allocation or the addresses, as for an array. */
async function drawExtent(finding) {
  const [transfer, ...related] = await Promise.all(finding.places.map(({ call }) => (call < 0 ? {} : detailsOf(call))));
  for (const allocation of related) {
    const [, address, name, bytes] = allocation.pointers?.find(([role]) => role === "allocated") ?? [];
    const side = address && overflowingSide(transfer, BigInt(address), BigInt(bytes));
    if (!side) continue;
    // A pitch that is passed inside a struct is not in the trace.
    const lacksPitch = /[23]D/.test(names[calls.api[finding.places[0].call]]) && !pitchOf(transfer.args, side.role);
    return extentFigure(name || "allocation", BigInt(bytes), side, lacksPitch);
  }
}
