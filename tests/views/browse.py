"""Uses an HTML report in headless Chromium, and prints as JSON what it shows at first and after each step.

browse.py PAGE [click=SELECTOR | press=KEY | type=TEXT | scheme=dark | screenshot=FILE]...
"""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from playwright.sync_api import sync_playwright

SETTLED = """async () => {
  await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
  return !document.querySelector('[aria-busy="true"]');
}"""

SHOWN = """() => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const text = (selector) => all(selector).map((node) => node.textContent).join("\\n");
  const share = (bar) => Math.round((100 * bar.offsetWidth) / bar.parentNode.offsetWidth);
  const checksum = (canvas) => [...canvas.toDataURL()].reduce((sum, c) => (sum * 31 + c.charCodeAt()) >>> 0, 0);
  const ids = "verdict totals caveats findings process-rows selection peaks matches inspector".split(" ");
  return {
    ...Object.fromEntries(ids.map((id) => [id, text("#" + id)])),
    rows: all("#rows .row").map((row) => row.textContent),
    selected: text('[aria-selected="true"]'),
    extent: all(".extent i").map((bar) => [bar.className, share(bar)]),
    pictures: all("canvas").map(checksum),
    lanes: document.querySelector("#lanes").ariaLabel,
    focus: document.activeElement.id,
    background: getComputedStyle(document.body).backgroundColor,
    images: all("img").length,
  };
}"""


@contextmanager
def blank_page() -> Iterator[Any]:
    """Fails if the page reports an error or asks for anything but itself."""
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        sys.exit("no chromium on PATH; install it, or name it in CHROMIUM")
    problems: list[str] = []
    with sync_playwright() as playwright:
        # Chromium refuses to start its sandbox as root.
        browser = playwright.chromium.launch(
            executable_path=chromium, chromium_sandbox=os.geteuid() != 0, args=["--disable-gpu", "--disable-quic"]
        )
        page = browser.new_page(viewport={"width": 1280, "height": 860}, offline=True)
        page.on("pageerror", lambda error: problems.append(str(error.stack)))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: None if request.is_navigation_request() else problems.append(request.url))
        yield page
    if problems:
        sys.exit("\n".join(problems))


def settle(page: Any) -> None:
    if not any(page.evaluate(SETTLED) for _ in range(10_000)):
        sys.exit("the page stays busy")


def main(path: str, *steps: str) -> None:
    with blank_page() as page:
        actions = {
            "open": page.goto,
            "click": lambda selector: page.locator(selector).first.click(),
            "press": page.keyboard.press,
            "type": page.keyboard.insert_text,
            "scheme": lambda scheme: page.emulate_media(color_scheme=scheme),
            "screenshot": lambda file: [page.evaluate("scrollTo(0, 0)"), page.screenshot(path=file, full_page=True)],
        }
        shown = []
        for step in [f"open={Path(path).resolve().as_uri()}", *steps]:
            action, argument = step.split("=", 1)
            actions[action](argument)
            settle(page)
            shown.append(page.evaluate(SHOWN))
    print(json.dumps(shown))


if __name__ == "__main__":
    main(*sys.argv[1:])
