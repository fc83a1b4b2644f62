"""A billing service, which a trigger calls. It charges a trip once, when that is PROCESSING."""

import base64
import hmac
import json
import time
from collections.abc import Callable
from email.message import Message
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

TOLERANCE_SECS = 300


class Billing(HTTPServer):
    def __init__(self, secret: str, fare_of: Callable[[str], float]) -> None:
        super().__init__(("127.0.0.1", 0), Delivery)
        self.secret = secret
        self.fare_of = fare_of
        self.statuses: list[str] = []
        self.charges: list[float] = []
        self._charged: set[str] = set()

    def take(self, cell: dict[str, Any]) -> None:
        if cell["body"] is None:  # A tombstone.
            return
        trip, status = cell["row_key"], cell["body"]["status"]
        # A cell can come twice. A real service would store the trip in the charge's transaction.
        if status == "PROCESSING" and trip not in self._charged:
            self.charges.append(self.fare_of(trip))
            self._charged.add(trip)
        self.statuses.append(status)


class Delivery(BaseHTTPRequestHandler):
    server: Billing

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if is_signed(self.server.secret, self.headers, body):
            for cell in json.loads(body)["cells"]:
                self.server.take(cell)
            self.send_response(204)  # Only now, so that after a failure the cells come again.
        else:
            self.send_response(401)
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        """Prints no line for each request."""


def is_signed(secret: str, headers: Message, body: bytes) -> bool:
    timestamp = headers.get("Webhook-Timestamp", "")
    if not timestamp.isdecimal() or abs(time.time() - float(timestamp)) > TOLERANCE_SECS:
        return False
    signed = f"{headers.get('Webhook-Id', '')}.{timestamp}.".encode() + body
    expected = b"v1," + base64.b64encode(hmac.digest(secret.encode(), signed, "sha256"))
    return hmac.compare_digest(expected, headers.get("Webhook-Signature", "").encode())
