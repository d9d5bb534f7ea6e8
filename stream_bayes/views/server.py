"""The dashboard's HTTP server, in a thread of its own. Every route only reads."""

import asyncio
import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import TypeAdapter, ValidationError

from stream_bayes.errors import InputError, OutputError
from stream_bayes.support.status import Status
from stream_bayes.views import page, page_data
from stream_bayes.views.board import Board
from stream_bayes.views.findings import Json
from stream_bayes.views.health import health_answer
from stream_bayes.views.metrics import metrics_text
from stream_bayes.views.snapshots import Snapshots

_HEADERS = {
    "Cache-Control": "no-cache",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_KEY = TypeAdapter(list[str])
_LONGEST_ADDRESS = 1 << 20  # it holds the ticked keys, which may be long


class Server:
    def __init__(
        self,
        snapshots: Snapshots,
        status: Status,
        *,
        title: str,
        hosts: Iterable[str],
        most_series: int,
        look_up: Callable[[Board, Sequence[str]], list[str]],
    ) -> None:
        """`look_up` gives a key's rows, each as a JSON object."""
        self._snapshots, self._status, self._look_up = snapshots, status, look_up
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
        app.router.add_get("/rows", self._rows)
        app.router.add_get("/key", self._key)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/healthz", self._health)
        runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.1, max_line_size=_LONGEST_ADDRESS
        )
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
        return web.Response(text=page.render(self._title), content_type="text/html")

    async def _view(self, request: web.Request) -> web.Response:
        question, seen = _question_of(request), request.query.get("seen", "")
        version, board = await (self._snapshots.fresh(seen) if seen else self._snapshots.recent())
        news: Json = {"version": version, "feed": self._feed()}
        with self._snapshots.counted():
            if board and version != seen:
                news["view"] = page_data.overview(board) | page_data.answer(board, question)
            return web.json_response(news, dumps=page_data.as_json)

    async def _rows(self, request: web.Request) -> web.Response:
        rows = page_data.all_rows(await self._board(), _question_of(request))
        return web.json_response(rows, dumps=page_data.as_json)

    async def _key(self, request: web.Request) -> web.Response:
        if not (typed := request.query.getall("key", [])):
            return web.json_response({"error": "name a key, as in /key?key=checkout"}, status=400)
        try:
            rows = self._look_up(await self._board(), typed)
        except InputError as error:
            return web.json_response({"error": str(error)}, status=404)
        return web.json_response(text=f"[{','.join(rows)}]\n")

    async def _metrics(self, _: web.Request) -> web.Response:
        _version, board = await self._snapshots.fresh()
        text = metrics_text(self._status, board.scenes if board else (), self._most_series)
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _health(self, _: web.Request) -> web.Response:
        status, text = health_answer(self._status)
        return web.Response(status=status, text=text)

    async def _board(self) -> Board:
        _version, board = await self._snapshots.fresh()
        if not board:
            raise web.HTTPServiceUnavailable(text="The run is still starting. Ask again.\n")
        return board

    def _feed(self) -> Json:
        status, now = self._status, time.time()
        self._readings.append((now, status.total.read))
        (then, before), (_, read) = self._readings[0], self._readings[-1]
        return page_data.feed_of(status) | {
            "speed": (read - before) / (now - then) if now > then else 0,
            "lag": status.lag_seconds,
            "checkpointAge": status.checkpointed_at and now - status.checkpointed_at,
        }


def _host_name(host: str) -> str:
    """Without its port, or the brackets of an IPv6 address."""
    if host.startswith("["):
        return host[1:].partition("]")[0].lower()
    return (host.partition(":")[0] if host.count(":") == 1 else host).lower()


def _question_of(request: web.Request) -> page_data.Question:
    """It comes from a link that anyone may have edited, so what makes no sense is passed over."""
    query = request.query
    return page_data.Question(
        model=query.get("model", ""),
        search=query.get("search", ""),
        sort=query.get("sort", ""),
        page=_page_number(query.get("page", "")),
        events=_page_number(query.get("events", "")),
        picks=[_pick(text) for text in query.getall("pick", [])],
    )


def _page_number(text: str) -> int:
    return int(text[:12]) if text.isdecimal() else 1


def _pick(text: str) -> list[str]:
    with contextlib.suppress(ValidationError):
        return _KEY.validate_json(text)
    return []
