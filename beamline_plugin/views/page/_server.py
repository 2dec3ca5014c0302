"""Bokeh's server on a thread of its own."""

import asyncio
import ipaddress
import logging
import secrets
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from bokeh.document import Document
from bokeh.resources import Resources
from bokeh.server.server import BaseServer
from bokeh.server.tornado import BokehTornado
from bokeh.util.token import generate_secret_key
from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPServerRequest
from tornado.ioloop import IOLoop
from tornado.iostream import IOStream
from tornado.web import ErrorHandler

from beamline_analysis.data import InputError

from ...status import Status
from ._content import Studio
from ._downloads import DownloadHandler, Offers
from ._session import Session
from ._workspace import Workspace
from .work import Bench

# A browser that closes during an update is no news to the person who runs the scan.
logging.getLogger("bokeh.server.views.ws").addFilter(lambda record: "connection was closed" not in str(record.msg))


def serve(
    get_status: Callable[[], Status], port: int, host: str = "127.0.0.1", *, workbench: Bench | None = None
) -> "LivePage":
    """Serve the live page in the background until it is closed.

    Parameters
    ----------
    get_status : callable
        Returns the newest `Status`. It is called often, from the server's threads.
    port : int
        0 picks a free one.
    host : str
        The address to listen on. With any but a loopback address, whoever can reach it can see the page.
    workbench : Workbench, optional
        With one, the page's `url` holds a token, and whoever has that can work in the page.
    """
    if not 0 <= port <= 65535:
        raise InputError(f"port is {port}; give a number from 1 to 65535, or 0 for any free port")
    if not host:
        raise InputError("host is empty; give 127.0.0.1 for this machine alone, or 0.0.0.0 for every network")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise InputError(
            f"cannot serve on {host} port {port} ({reason}); give an address of this machine and a free port, or port 0"
        ) from error
    return LivePage(get_status, listener, host, workbench)


class LivePage(AbstractContextManager["LivePage"]):
    """A page that `serve` started, at `url`. As a context manager, it closes on exit.

    Its `look_url` lacks the token, and so is the address to give to those who should only look.
    """

    def __init__(
        self, get_status: Callable[[], Status], listener: socket.socket, host: str, workbench: Bench | None
    ) -> None:
        address, port = listener.getsockname()[:2]
        name = socket.gethostname() if ipaddress.ip_address(address).is_unspecified else host
        self.look_url = f"http://[{name}]:{port}/" if ":" in name else f"http://{name}:{port}/"
        self._workbench, self._token = workbench, secrets.token_hex(24)
        self.url = f"{self.look_url}?token={self._token}" if workbench else self.look_url
        self._stop: Future[None] = Future()
        ready: Future[None] = Future()
        work = self._run(Studio(get_status), listener, host if _is_loopback(address) else None, ready)
        self._thread = threading.Thread(target=asyncio.run, args=(work,), name="beamline-page", daemon=True)
        self._thread.start()
        ready.result(timeout=60)

    def close(self) -> None:
        """Stop serving and free the port. Open browsers keep the last state, and say that it is no longer live."""
        if not self._stop.done():
            self._stop.set_result(None)
        self._thread.join()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _is_token(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(), self._token.encode())

    async def _run(self, studio: Studio, listener: socket.socket, local: str | None, ready: Future[None]) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2, "beamline-page-session"))
        readers = ThreadPoolExecutor(2, "beamline-page-reader")
        offers: Offers = WeakValueDictionary()

        def start_session(document: Document) -> None:
            context: Any = document.session_context
            token = context.request.arguments.get("token", [b""])[0].decode(errors="replace")
            bench = self._workbench if self._is_token(token) else None
            Session(document, studio, readers, Workspace(bench, studio, readers, offers) if bench else None)

        downloads = r"/download/(\w+)", DownloadHandler, {"offers": offers, "is_token": self._is_token}
        application = _Application(start_session, local, downloads)
        http = _Server(application)
        listener.setblocking(False)
        http.add_socket(listener)
        server = BaseServer(IOLoop.current(), application, http)
        server.start()
        ready.set_result(None)
        await asyncio.wrap_future(self._stop)
        for stream in list(http.streams):  # Bokeh leaves websockets open, and a stalled browser would never answer.
            stream.close()
        await server.stop_async()
        await http.close_all_connections()
        readers.shutdown(cancel_futures=True)


def _is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name.strip("[]")).is_loopback
    except ValueError:
        return name == "localhost"


class _Application(BokehTornado):
    """Answers under any port, as through an SSH tunnel, but never on behalf of another site open in the browser."""

    def __init__(self, start_session: Callable[[Document], Any], local_name: str | None, route: Any) -> None:
        super().__init__(
            start_session,
            extra_websocket_origins=["*"],  # Bokeh wants them listed beforehand; find_handler checks them instead.
            extra_patterns=[route],
            secret_key=generate_secret_key().encode(),
            sign_sessions=True,
            include_headers=[],
            include_cookies=[],
            log_function=lambda handler: None,
        )
        self._local_name = local_name

    def find_handler(self, request: HTTPServerRequest, **kwargs: Any) -> Any:
        origin = request.headers.get("Origin")
        foreign = origin is not None and origin.partition("://")[2].lower() != request.host.lower()
        # A site can point its own name at 127.0.0.1, so a page on loopback answers to local names alone.
        misnamed = (
            self._local_name and request.host_name != self._local_name.lower() and not _is_loopback(request.host_name)
        )
        if foreign or misnamed:
            return self.get_handler_delegate(request, ErrorHandler, {"status_code": 403})
        return super().find_handler(request, **kwargs)

    def resources(self, absolute_url: str | bool | None = None) -> Resources:
        """Serve BokehJS from here, whatever BOKEH_RESOURCES says: beamline networks are closed."""
        return Resources(mode="server", root_url="./", components=["bokeh"], log_level="warn")


class _Server(HTTPServer):
    """Keeps track of its connections, since Tornado forgets those that become websockets."""

    def initialize(self, *args: Any, **kwargs: Any) -> None:
        super().initialize(*args, **kwargs)
        self.streams: WeakSet[IOStream] = WeakSet()

    def handle_stream(self, stream: IOStream, address: tuple[Any, ...]) -> None:
        self.streams.add(stream)
        super().handle_stream(stream, address)
