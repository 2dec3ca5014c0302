"""Files for a browser to fetch. It names one by a key that the server made up, never by a path."""

import secrets
from collections.abc import Callable
from pathlib import Path
from weakref import WeakValueDictionary

from tornado.iostream import StreamClosedError
from tornado.web import HTTPError, RequestHandler

_CHUNK_BYTES = 1 << 20


class Offer:
    """A file that can be fetched at `download/<key>`, for as long as this object lives."""

    def __init__(self, path: Path) -> None:
        self.path, self.key = path, secrets.token_hex(16)


type Offers = WeakValueDictionary[str, Offer]


class DownloadHandler(RequestHandler):
    def initialize(self, offers: Offers, is_token: Callable[[str], bool]) -> None:
        self._offers, self._is_token = offers, is_token

    async def get(self, key: str) -> None:
        if not self._is_token(self.get_query_argument("token", "")):
            raise HTTPError(403)
        if (offer := self._offers.get(key)) is None or not offer.path.exists():
            raise HTTPError(404)
        self.set_header("Content-Type", "application/octet-stream")
        self.set_header("Content-Disposition", f'attachment; filename="{offer.path.name}"')
        self.set_header("Content-Length", offer.path.stat().st_size)
        with offer.path.open("rb") as file:
            try:
                while chunk := file.read(_CHUNK_BYTES):
                    self.write(chunk)
                    await self.flush()
            except StreamClosedError:
                pass  # The download was cancelled.
