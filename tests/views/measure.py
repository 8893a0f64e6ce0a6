"""Times an HTML report in headless Chromium: opening, frames while zooming and scrolling, and searches.

measure.py PAGE [QUERY]...
"""

import statistics
import sys
import time
from pathlib import Path

from browse import blank_page, settle

FRAMES = """async ([section, step]) => {
  document.getElementById(section).scrollIntoView();
  const [act, frame, times] = [new Function("n", step), () => new Promise(requestAnimationFrame), []];
  for (let n = 0, last = await frame(); n < 240; n++) {
    act(n);
    const now = await frame();
    times.push(now - last);
    last = now;
  }
  return times;
}"""

MOTIONS = {
    "zooming": ["timeline", "lanes.dispatchEvent(new KeyboardEvent('keydown', {key: n % 30 < 15 ? '+' : '-'}))"],
    "scrolling": ["calls", "scroller.scrollTop += 2000"],
}


def main(path: str, *queries: str) -> None:
    with blank_page() as page:
        page.goto(Path(path).resolve().as_uri())
        settle(page)
        print(f"open: {page.evaluate('performance.now()'):.0f} ms, {page.text_content('#matches')}")
        for name, motion in MOTIONS.items():
            times = page.evaluate(FRAMES, motion)
            slow = statistics.quantiles(times, n=20)[-1]
            print(f"{name}: median frame {statistics.median(times):.1f} ms, 95th percentile {slow:.1f} ms")
        for query in queries:
            start = time.perf_counter()
            page.fill("#search", query)
            settle(page)
            print(f"search {query}: {(time.perf_counter() - start) * 1000:.0f} ms, {page.text_content('#matches')}")


if __name__ == "__main__":
    main(*sys.argv[1:])
