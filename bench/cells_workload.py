"""Makes the cells of the cells workload: the BASE column of taxi trips, under random row keys."""

import json
import random
import time
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

COLUMN = "BASE"
REF_KEY = 1
BODY_BYTES = 1000
BODY_COUNT = 1000
TRIPS_PER_DRIVER = 20
FIRST_REQUEST_SECS = 1_772_409_600  # 2026-03-02T00:00:00Z

CITIES = ("Oslo", "Lisbon", "Nairobi", "Osaka", "Bogota", "Toronto", "Pune", "Perth")
PRODUCTS = ("economy", "comfort", "van", "electric", "shared")
STREETS = ("Harbour Road", "Mill Lane", "Station Square", "Park Avenue", "King Street")

to_json = json.JSONEncoder(separators=(",", ":")).encode


@dataclass(frozen=True)
class Fleet:
    """Numbered trips with short bodies. Any of them can be worked out again to check an answer.

    A larger fleet has more drivers, so a driver has the same number of trips at every size. Those
    trips are spread over the whole log.
    """

    seed: int
    trips: int

    @property
    def drivers(self) -> int:
        return self.trips // TRIPS_PER_DRIVER

    def trips_of(self, driver: int) -> range:
        return range(driver, self.trips, self.drivers)

    def driver_name(self, driver: int) -> str:
        return f"d-{_digest(self.seed, 'driver', driver)[:16]}"

    def cell(self, trip: int) -> dict[str, Any]:
        digest = _digest(self.seed, "trip", trip)
        noise = int(digest[32:], 16)
        body = {
            "driver": self.driver_name(trip % self.drivers),
            "rider": f"r-{digest[32:48]}",
            "requested_at": _timestamp(trip),
            "city": CITIES[noise % len(CITIES)],
            "product": PRODUCTS[noise % len(PRODUCTS)],
            "fare": (500 + noise % 9001) / 100,
            "distance_m": 400 + noise % 30_011,
        }
        return {"row_key": _uuid(digest), "column": COLUMN, "ref_key": REF_KEY, "body": body}


def full_bodies(seed: int) -> list[str]:
    """Returns different trips as JSON of at least BODY_BYTES, with text, numbers and nesting."""
    rng = random.Random(seed)
    return [_full_body(rng) for _ in range(BODY_COUNT)]


def random_row_key(rng: random.Random) -> str:
    return _uuid(rng.randbytes(16).hex())


def _full_body(rng: random.Random) -> str:
    def place() -> dict[str, Any]:
        return {
            "address": f"{rng.randrange(1, 300)} {rng.choice(STREETS)}",
            "lat": round(rng.uniform(59.8, 60.0), 6),
            "lon": round(rng.uniform(10.6, 10.9), 6),
        }

    route: list[list[float]] = []
    body = {
        "driver": random_row_key(rng),
        "rider": random_row_key(rng),
        "requested_at": _timestamp(rng.randrange(86_400)),
        "city": rng.choice(CITIES),
        "product": rng.choice(PRODUCTS),
        "pickup": place(),
        "dropoff": place(),
        "fare": rng.randrange(500, 9500) / 100,
        "charges": [
            {"kind": kind, "amount": rng.randrange(2000) / 100, "taxed": rng.random() < 0.8}
            for kind in ("base", "distance", "time", "booking")
        ],
        "payment": {"method": "card", "token": rng.randbytes(12).hex(), "currency": "EUR"},
        "device": {"os": rng.choice(("android", "ios")), "app": f"4.{rng.randrange(400)}.1"},
        "promotion": None,
        "route": route,
    }
    while len(text := to_json(body)) < BODY_BYTES:
        point = place()
        route.append([point["lat"], point["lon"], 15 * len(route)])
    return text


def _timestamp(after_secs: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(FIRST_REQUEST_SECS + after_secs))


def _digest(seed: int, kind: str, number: int) -> str:
    return blake2b(f"{seed} {kind} {number}".encode(), digest_size=24).hexdigest()


def _uuid(digits: str) -> str:
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:32]}"
