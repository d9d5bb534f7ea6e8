"""Chromium and Firefox behind one small class, which speaks WebDriver BiDi to both."""

import base64
import contextlib
import itertools
import json
import os
import shutil
import subprocess
from pathlib import Path

import websocket

from tests.support import unavailable
from tests.views.support import eventually

DESKTOP, PHONE, WALL = (1440, 900), (390, 844), (2560, 1440)
TAB, ENTER, ESCAPE, BACKSPACE = "\ue004", "\ue007", "\ue00c", "\ue003"
CHROMIUM_FLAGS = (
    *("headless", "disable-gpu", "disable-quic", "no-first-run", "disable-dev-shm-usage"),
    *("disable-background-networking", "disable-component-update", "disable-sync"),
    "hide-scrollbars",
)
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,  # the tests' own pages are at an address, or in a file
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.enabled": False,
    "app.normandy.enabled": False,
    "extensions.update.enabled": False,
    "extensions.getAddons.cache.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "browser.region.update.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "browser.safebrowsing.downloads.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
    "dom.push.connection.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "browser.download.folderList": 2,
    "browser.download.alwaysOpenPanel": False,
}
CENTRE = """
const element = [...document.querySelectorAll(a[0])].find((e) => e.textContent.includes(a[1]));
if (!element) return null;
element.scrollIntoView({ block: "nearest", inline: "nearest" });
const { x, y, width, height } = element.getBoundingClientRect();
return [Math.round(x + width / 2), Math.round(y + height / 2), width];
"""


class Browser:
    def __init__(self, address, downloads, devtools=None):
        self.downloads, self.devtools = downloads, devtools
        self.errors, self.requests = [], []
        self._socket = websocket.create_connection(address, timeout=120, suppress_origin=True)
        self._ids = itertools.count(1)
        self._pointer = "mouse"
        if not devtools:
            self._send("session.new", capabilities={})
        self._tab = self._send("browsingContext.create", type="tab")["context"]
        # Only this tab's: the browser's own first page may still be loading.
        events = ["log.entryAdded", "network.beforeRequestSent"]
        self._send("session.subscribe", events=events, contexts=[self._tab])
        self.use_screen(DESKTOP)

    def _send(self, method, **params):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv())).get("id") != number:
            event = message.get("params", {})
            if event.get("level") in ("warn", "error"):
                self.errors.append(event["text"])
            elif "request" in event and not event["request"]["url"].startswith(("data:", "blob:")):
                self.requests.append(event["request"]["url"])
        assert message["type"] == "success", message
        return message["result"]

    def close(self):
        self._socket.close()

    def use_screen(self, size, *, touch=False, dark=False):
        """Only Chromium has a touch screen and a choice of themes."""
        viewport = {"width": size[0], "height": size[1]}
        self._send("browsingContext.setViewport", context=self._tab, viewport=viewport)
        self._pointer = "touch" if touch else "mouse"
        if self.devtools:
            self.devtools.switch_to.window(self._tab)
            scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
            self.devtools.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [scheme]})
            self.devtools.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": touch})

    def leave(self):
        self._send(
            "browsingContext.navigate", context=self._tab, url="about:blank", wait="complete"
        )

    def open(self, address):
        """Load a page afresh, and wait for its first view."""
        self.leave()
        address = address.as_uri() if isinstance(address, Path) else address
        self._send("browsingContext.navigate", context=self._tab, url=address, wait="complete")
        self.settle()

    def settle(self):
        """Wait until the page shows the answer to what was last asked."""
        frame = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));"
        eventually(
            lambda: self.run(f"{frame} return !!document.querySelector('[aria-busy=false]')")
        )

    def run(self, body, *arguments):
        """The body of a function, which finds its arguments in `a`."""
        call = f"(async (...a) => {{ {body} }})(...{json.dumps(arguments)})"
        expression = f"{call}.then((result) => JSON.stringify(result ?? null))"
        target = {"context": self._tab}
        answer = self._send(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert answer["type"] == "success", answer["exceptionDetails"]["text"]
        return json.loads(answer["result"]["value"])

    def texts(self, selector):
        found = self.run(
            "return [...document.querySelectorAll(a[0])].map((e) => e.textContent)", selector
        )
        return [" ".join(text.split()) for text in found]

    def text(self, selector):
        return " ".join(self.texts(selector))

    def centre(self, selector, text=""):
        """Of the first such element with that text, brought into sight: x, y and its width."""
        return eventually(lambda: self.run(CENTRE, selector, text))

    def point(self, *steps):
        """Each step is a place to move to, "down" or "up"."""
        actions = [
            {"type": f"pointer{step.title()}", "button": 0}
            if isinstance(step, str)
            else {"type": "pointerMove", "x": round(step[0]), "y": round(step[1])}
            for step in steps
        ]
        device = {
            "type": "pointer",
            "id": self._pointer,
            "parameters": {"pointerType": self._pointer},
        }
        self._send(
            "input.performActions", context=self._tab, actions=[device | {"actions": actions}]
        )

    def click(self, selector, text=""):
        self.point(self.centre(selector, text), "down", "up")
        self.settle()

    def drag(self, selector, start, end):
        """Between two shares of an element's width."""
        x, y, width = self.centre(selector)
        places = [(x + (start + (end - start) * i / 4 - 0.5) * width, y) for i in range(5)]
        self.point(places[0], "down", *places[1:], "up")
        self.settle()

    def press(self, keys):
        actions = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        keyboard = {"type": "key", "id": "keyboard", "actions": actions}
        self._send("input.performActions", context=self._tab, actions=[keyboard])
        self.settle()

    def search(self, text):
        self.click("#search")
        self.run("document.querySelector('#search').select()")
        self.press(text or BACKSPACE)

    def screenshot(self, path, *, whole=True):
        origin = "document" if whole else "viewport"
        shot = self._send("browsingContext.captureScreenshot", context=self._tab, origin=origin)
        Path(path).write_bytes(base64.b64decode(shot["data"]))


@contextlib.contextmanager
def chromium(folder):
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not binary or not driver:
        unavailable("chromium and chromedriver are not installed")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location, options.web_socket_url = binary, True
    for flag in [*CHROMIUM_FLAGS, *["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    options.add_experimental_option("prefs", {"download.default_directory": str(folder)})
    with (
        webdriver.Chrome(options, webdriver.ChromeService(driver)) as session,
        contextlib.closing(Browser(session.caps["webSocketUrl"], folder, session)) as browser,
    ):
        yield browser


@contextlib.contextmanager
def firefox(folder):
    if not (binary := shutil.which("firefox-esr") or shutil.which("firefox")):
        unavailable("firefox-esr is not installed")
    (profile := folder / "profile").mkdir()
    preferences = FIREFOX_PREFERENCES | {"browser.download.dir": str(folder)}
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in preferences.items())
    (profile / "user.js").write_text("".join(lines))
    command = [binary, "--headless", "--no-remote", "--profile", profile]
    # Without the second variable, a release build ignores `services.settings.server`.
    environment = os.environ | {"HOME": str(folder), "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": environment}
    with subprocess.Popen([*command, "--remote-debugging-port", "0"], **quiet) as process:
        try:
            announcement = profile / "WebDriverBiDiServer.json"
            eventually(lambda: announcement.exists() and "}" in announcement.read_text(), 180)
            address = "ws://{ws_host}:{ws_port}/session".format(
                **json.loads(announcement.read_text())
            )
            with contextlib.closing(Browser(address, folder)) as browser:
                yield browser
        finally:
            process.terminate()
