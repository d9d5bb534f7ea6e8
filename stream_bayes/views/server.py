"""The dashboard's HTTP server, in a thread of its own. Every route only reads."""

import asyncio
import os
import threading
import time
from collections import deque
from collections.abc import Iterable

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from stream_bayes.errors import OutputError
from stream_bayes.support.status import Status
from stream_bayes.views import page, page_data
from stream_bayes.views.metrics import Metrics
from stream_bayes.views.page_data import Json
from stream_bayes.views.scene import COLOURS, Scene
from stream_bayes.views.snapshots import Snapshots

_POLICY = f"{page.POLICY}; script-src 'self'; connect-src 'self'"
_HEADERS = {
    "Cache-Control": "no-cache",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_MOST_ROWS = 100
_STALLED_SECONDS = 60.0


class Server:
    def __init__(
        self,
        snapshots: Snapshots,
        status: Status,
        *,
        title: str | None,
        hosts: Iterable[str],
        most_series: int,
    ) -> None:
        self._snapshots, self._status = snapshots, status
        self._title, self._most_series = title, most_series
        self._hosts = {_host_name(host) for host in ("localhost", "127.0.0.1", "::1", *hosts)}
        self._running: tuple[asyncio.AbstractEventLoop, web.AppRunner, threading.Thread] | None = (
            None
        )
        self._readings: deque[tuple[float, int]] = deque(maxlen=8)

    def start(self, host: str, port: int) -> str:
        """Listen, and return the address to open."""
        app = web.Application(middlewares=[self._guard])
        app.router.add_get("/", self._page)
        app.router.add_get("/view", self._view)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/scripts/{name}", self._script)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, name="dashboard", daemon=True)
        thread.start()
        self._running = loop, runner, thread
        try:
            asyncio.run_coroutine_threadsafe(runner.setup(), loop).result()
            site = web.TCPSite(runner, host, port)
            asyncio.run_coroutine_threadsafe(site.start(), loop).result()
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise OutputError(
                f"the dashboard cannot listen on {host}, port {port}: {reason}. "
                "Give it another `port` or `host`."
            ) from None
        return f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}/"

    def stop(self) -> None:
        if self._running:
            (loop, runner, thread), self._running = self._running, None
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """A foreign Host means that another site's name was pointed here, to read the page."""
        reached, *_ = request.get_extra_info("sockname", [None])
        name = _host_name(request.headers.get("Host", ""))
        if name not in self._hosts and name != reached:
            raise web.HTTPForbidden(text="This host name is not in the sink's allowed_hosts.\n")
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    async def _page(self, _: web.Request) -> web.Response:
        scripts = (f'<script src="scripts/{name}"></script>' for name in page.scripts())
        return web.Response(
            text=page.render(self._title, _POLICY, scripts), content_type="text/html"
        )

    async def _script(self, request: web.Request) -> web.FileResponse:
        if not (path := page.scripts().get(request.match_info["name"])):
            raise web.HTTPNotFound
        return web.FileResponse(path, headers={"Content-Type": "text/javascript; charset=utf-8"})

    async def _view(self, request: web.Request) -> web.Response:
        query = request.query
        version, scene = await self._snapshots.fresh(query.get("seen", ""))
        news: Json = {"version": version, "status": self._status_now()}
        with self._snapshots.counted():
            if scene is not None and version != query.get("seen"):
                news["view"] = _view_of(scene, query.get("search", ""), query.get("pick"))
            return web.json_response(news, dumps=page_data.as_json)

    async def _metrics(self, _: web.Request) -> web.Response:
        _version, scene = await self._snapshots.fresh()
        text = generate_latest(Metrics(self._status, scene, self._most_series))
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _health(self, _: web.Request) -> web.Response:
        if (idle := time.time() - self._status.active_at) > _STALLED_SECONDS:
            return web.Response(status=503, text=f"stalled for {idle:.0f} s\n")
        return web.Response(text="ok\n")

    def _status_now(self) -> Json:
        status, now = self._status, time.time()
        self._readings.append((now, status.total.read))
        (then, before), (_, read) = self._readings[0], self._readings[-1]
        return {
            "counts": page_data.counts_of(status.counts),
            "speed": (read - before) / (now - then) if now > then else 0,
            "lag": status.lag_seconds,
            "checkpointAge": status.checkpointed_at and now - status.checkpointed_at,
        }


def _host_name(host: str) -> str:
    """Without its port, or the brackets of an IPv6 address."""
    if host.startswith("["):
        return host[1:].partition("]")[0].lower()
    return (host.partition(":")[0] if host.count(":") == 1 else host).lower()


def _view_of(scene: Scene, search: str, pick: str | None) -> Json:
    listed, matching = scene.foremost(_MOST_ROWS, search)
    picked = listed[: len(COLOURS)]
    if pick is not None:
        picked = page_data.places_of(scene, pick.split(",")[: len(COLOURS)])
    axes, charts = page_data.charts(scene, picked)
    return {
        **page_data.overview(scene),
        **page_data.listing(scene, listed),
        "matching": matching,
        "axes": axes,
        "charts": dict(charts),
        "picked": page_data.identities(scene, picked),
    }
