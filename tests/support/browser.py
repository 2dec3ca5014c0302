"""Headless Chromium, a tab that remembers its errors and requests, and a way to hold a scan for it."""

import shutil
import threading
import time
from contextlib import contextmanager

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
CHECKSUM = """() => {
    const [image] = Bokeh.documents[0].get_model_by_name("map").renderers[0].data_source.data.image
    return Array.from(image).reduce((sum, pixel) => (31 * sum + pixel) % 1e9, 0)
}"""


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        try:
            yield browser
        finally:
            browser.close()


class FrameGate(threading.Semaphore):
    """A callback that holds a scan after a frame until it is released, so that a browser can look on any machine."""

    def __init__(self, n_free):
        super().__init__(n_free)
        self.primary, self.ended_at = set(), []

    def __call__(self, name, doc):
        if name == "descriptor" and doc["name"] == "primary":
            self.primary.add(doc["uid"])
        elif name == "event" and doc["descriptor"] in self.primary:
            self.ended_at.append(time.time())
            assert self.acquire(timeout=200)


class Tab:
    def __init__(self, browser, url, size=(1280, 720)):
        self.errors, self.requests = [], []
        self.page = browser.new_page(viewport={"width": size[0], "height": size[1]})
        self.page.set_default_timeout(90_000)
        self.page.on(
            "console", lambda message: message.type in ("error", "warning") and self.errors.append(message.text)
        )
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("websocket", lambda socket: self.requests.append(socket.url))
        self.page.goto(url)
        self.wait_for("#header", "")

    def wait_for(self, selector, text):
        """Wait until an element holds the text, and the browser has painted that update."""
        self.page.wait_for_function(
            """([selector, text]) => {
                const board = window.Bokeh?.documents[0]?.get_model_by_name("board")
                return document.querySelector(selector)?.textContent.includes(text) && board?.tags.length > 0
            }""",
            arg=[selector, text],
        )
        self.page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def model(self, name, expression):
        return self.page.evaluate(f"name => (m => {expression})(Bokeh.documents[0].get_model_by_name(name))", name)

    def map_checksum(self):
        return self.page.evaluate(CHECKSUM)

    def point(self, x, y):
        """Return where a point of the large map's unit square is on the screen."""
        box = self.page.locator("#map .frame").bounding_box()
        return box["x"] + x * box["width"], box["y"] + (1 - y) * box["height"]

    def drag(self, box, shape):
        """Drag over these rows and columns of the large map."""
        rows, columns = box
        self.page.mouse.move(*self.point((columns.start + 0.5) / shape[1], (rows.start + 0.5) / shape[0]))
        self.page.mouse.down()
        self.page.mouse.move(*self.point((columns.stop - 0.5) / shape[1], (rows.stop - 0.5) / shape[0]), steps=2)
        self.page.mouse.up()

    def open(self, tab):
        """Open a panel, and wait for the maps to take their new places."""
        self.page.click(f"nav [data-tab={tab}]")
        self.wait_for("body", "")

    def type(self, selector, text):
        self.page.fill(selector, text)
        self.page.keyboard.press("Enter")
