// The report and its calls. A call is an index into the columns; `blocks.rs` describes their encoding.

const report = JSON.parse(byId("report").textContent);
const { names, processes, blocks, stacks } = report;
const callCount = blocks.reduce((sum, block) => sum + block.calls, 0);

const calls = {};
for (const name of ["seq", "time", "duration"]) calls[name] = new Float64Array(callCount);
for (const name of ["block", "thread", "api", "status", "device", "stream", "kernel", "stack", "detail"]) {
  calls[name] = new Uint32Array(callCount);
}

function payload(id) {
  const text = byId(id).textContent;
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text);
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}

function readColumns(block, number) {
  const bytes = payload(`columns-${number}`);
  let at = 0;
  const unsigned = () => {
    let byte = bytes[at++];
    let value = byte & 127;
    // Shifts would cut the value to 32 bits.
    for (let weight = 128; byte > 127; weight *= 128) value += ((byte = bytes[at++]) & 127) * weight;
    return value;
  };
  const signed = () => {
    const value = unsigned();
    return value % 2 ? -(value + 1) / 2 : value / 2;
  };
  let [seq, time, thread] = [0, processes[block.process].offset, 0];
  for (let call = block.first; call < block.first + block.calls; call++) {
    calls.block[call] = number;
    calls.seq[call] = seq += signed();
    calls.time[call] = time += signed();
    calls.thread[call] = thread += signed();
    calls.duration[call] = unsigned();
    calls.api[call] = unsigned();
    calls.status[call] = unsigned();
    calls.device[call] = unsigned();
    calls.stream[call] = unsigned();
    calls.kernel[call] = unsigned();
    calls.stack[call] = unsigned();
    calls.detail[call] = unsigned();
  }
}

for (const process of processes) process.first = process.end = 0;
blocks.reduce((first, block, number) => {
  const process = processes[block.process];
  if (!process.end) process.first = first;
  block.first = first;
  readColumns(block, number);
  return (process.end = first + block.calls);
}, 0);

/** Merges the processes' runs of calls by time. */
function inOrderOfTime(runs) {
  if (runs.length < 2) {
    const { first, end } = runs[0] ?? { first: 0, end: 0 };
    return new Uint32Array(end - first).map((_, index) => first + index);
  }
  const [left, right] = [runs.slice(0, runs.length >> 1), runs.slice(runs.length >> 1)].map(inOrderOfTime);
  const merged = new Uint32Array(left.length + right.length);
  for (let l = 0, r = 0; l + r < merged.length; ) {
    const fromLeft = r === right.length || (l < left.length && calls.time[left[l]] <= calls.time[right[r]]);
    merged[l + r] = fromLeft ? left[l++] : right[r++];
  }
  return merged;
}
const allCalls = inOrderOfTime(processes);

/** The first index below `length` for which `reached` holds, or `length`. */
function bisect(length, reached, low = 0) {
  for (let high = length; low < high; ) {
    const middle = (low + high) >>> 1;
    if (reached(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** -1 if the page does not hold the call. */
function findCall(process, seq) {
  for (const block of blocks) {
    if (block.process !== process || seq < block.lowest || seq > block.highest) continue;
    const index = calls.seq.subarray(block.first, block.first + block.calls).indexOf(seq);
    if (index >= 0) return block.first + index;
  }
  return -1;
}

// A call without a status never returned.
const isFailure = new Uint8Array(names.length);
for (const status of [0, ...report.failures]) isFailure[status] = 1;

const failed = (call) => isFailure[calls.status[call]] === 1;
const statusOf = (call) => names[calls.status[call]] || "never returned";
const processOf = (call) => processes[blocks[calls.block[call]].process];
const placeOf = (call) => names[stacks[calls.stack[call]].place];
const titleOf = (call) => `${names[calls.api[call]]} ${names[calls.kernel[call]]}`.trim();

/** Arguments stay compressed until a row or a search needs them. Resolves to lines of JSON. */
function detailLines(number) {
  const inflate = async () => {
    const stream = new Blob([payload(`details-${number}`)]).stream().pipeThrough(new DecompressionStream("deflate-raw"));
    return (blocks[number].lines = (await new Response(stream).text()).split("\n"));
  };
  return (blocks[number].loading ??= inflate());
}

function loadedDetails(call) {
  const line = blocks[calls.block[call]].lines?.[calls.detail[call]];
  return line && JSON.parse(line);
}

const detailsOf = (call) => detailLines(calls.block[call]).then(() => loadedDetails(call));

const findingsAt = new Map();
for (const finding of report.findings) {
  for (const place of finding.places) place.call = findCall(finding.process, place.seq);
  const { call } = finding.places[0];
  if (call >= 0) findingsAt.set(call, [...(findingsAt.get(call) ?? []), finding]);
}

/** The one selected call, which every view follows. */
const selection = {
  call: -1,
  listeners: [],
  set(call) {
    this.call = call;
    for (const listener of this.listeners) listener(call);
  },
};
