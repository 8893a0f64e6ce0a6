// Finds the calls that hold every word of a query, in any field.

/** `alloc#1` must not find `alloc#12`. */
function matcher(word) {
  const literal = word.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
  const pattern = new RegExp(/^alloc#\d+$/.test(word) ? `${literal}\\b` : literal, "i");
  return (text) => pattern.test(text);
}

/** Each distinct text is tested once; a call then costs a few look-ups. */
async function markMisses(word, misses, isStale) {
  const matches = matcher(word);
  const inName = Uint8Array.from(names, matches);
  const inPlace = Uint8Array.from(stacks, ({ place }) => inName[place]);
  const matchesJson = matcher(JSON.stringify(word).slice(1, -1));
  const { api, status, kernel, stream, stack, detail, thread } = calls;
  const wantedThread = Number(word);
  for (const [number, block] of blocks.entries()) {
    // Inflating the next block overlaps with searching this one.
    if (number + 1 < blocks.length) detailLines(number + 1);
    const inDetail = Uint8Array.from(await detailLines(number), matchesJson);
    if (isStale()) return;
    if (matches(processes[block.process].label)) continue;
    for (let call = block.first; call < block.first + block.calls; call++) {
      const named = inName[api[call]] || inName[status[call]] || inName[kernel[call]] || inName[stream[call]];
      if (!(named || inPlace[stack[call]] || inDetail[detail[call]] || thread[call] === wantedThread)) misses[call] = 1;
    }
  }
}

async function search(query, onlyFailed, isStale) {
  const words = query.split(/\s+/).filter(Boolean);
  if (!words.length && !onlyFailed) return allCalls;
  const misses = new Uint8Array(callCount);
  for (const word of words) await markMisses(word, misses, isStale);
  return allCalls.filter((call) => !misses[call] && (!onlyFailed || failed(call)));
}
