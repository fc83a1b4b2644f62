"""Joins the best sellers of a cube with their descriptions from a product service."""

import argparse
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import parse_qs, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

COLOURS = ("red", "green", "blue", "black", "white", "grey", "pink")
calls: list[list[int]] = []


class Products(BaseHTTPRequestHandler):
    """Stands for another team's service."""

    def do_GET(self) -> None:
        ids = [int(key) for key in parse_qs(urlsplit(self.path).query)["ids"][0].split(",")]
        calls.append(ids)
        rows = [
            {"id": key, "description": f"{COLOURS[key % 7]}, size {34 + key % 11}"} for key in ids
        ]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"products": rows}).encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


def orders() -> str:
    ids = [n * n % 1009 for n in range(20_000)]
    rows = (f"{key},{('shoes', 'hats')[key % 2]},{1 + key * n % 97}\n" for n, key in enumerate(ids))
    return "product_id,category,quantity\n" + "".join(rows)


def tour(base: str) -> None:
    def ask(when: str, more: str = "") -> list[list[Any]]:
        with opener.open(f"{base}/v1/endpoints/best_sellers?category=shoes{more}") as answer:
            print(f"{when}: {answer.headers['Cache-Status']}; calls so far: {len(calls)}")
            return list(json.load(answer)["rows"])

    opener = build_opener(ProxyHandler({}))
    for product, description, sold in ask("first"):
        print(f"{product:>6}  {description:<16}{sold}")
    print(f"the call asked for {len(calls[0])} ids")
    ask("again")
    order = f"product_id,category,quantity\n{calls[0][0]},shoes,1\n".encode()
    opener.open(Request(f"{base}/v1/tables/orders/rows", order)).close()
    ask("after a new order")
    ask("with cache=off", "&cache=off")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="cellcube", help="default: the one on PATH")
    binary = parser.parse_args().binary
    with TemporaryDirectory() as folder, HTTPServer(("127.0.0.1", 0), Products) as products:
        threading.Thread(target=products.serve_forever, daemon=True).start()
        os.environ["PRODUCT_SERVICE"] = f"http://127.0.0.1:{products.server_port}"
        cellcube, file = [binary, "--store", f"{folder}/store"], Path(folder, "orders.csv")
        file.write_text(orders())
        for command in (
            ["load", "orders", str(file)],
            ["apply", str(Path(__file__).with_name("model.toml"))],
        ):
            subprocess.run([*cellcube, *command], check=True, stdout=subprocess.DEVNULL)
        serve = [*cellcube, "serve", "--listen", "127.0.0.1:0"]
        with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
            try:
                line = server.stderr.readline() if server.stderr else ""
                address = re.search(r"http://[\d.:]+", line) or sys.exit(line)
                tour(address[0])
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
