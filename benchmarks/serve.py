"""`selfsum serve` with one client and with 16, each of which waits for its answer before it asks again."""

import argparse
import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from statistics import median

from selfsum.data.corpus import head, load_corpus


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("model")
    flags.add_argument("--dataset", default="xsum")
    flags.add_argument("--documents", type=int, default=64)
    arguments = flags.parse_args()
    rows = head(load_corpus(arguments.dataset).test, arguments.documents)
    command = [sys.executable, "-m", "selfsum", "serve", arguments.model, "--port", "0", "--checker", "none"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        port = next(int(found[1]) for line in server.stderr if (found := re.search(r"127\.0\.0\.1:(\d+)", line)))

        def ask(row: dict[str, str]) -> tuple[str | None, float]:
            "The summary, if the right one came, and the seconds that it took."
            connection, started = HTTPConnection("127.0.0.1", port), time.perf_counter()
            body = json.dumps({"id": row["id"], "document": row["document"]})
            connection.request("POST", "/summarize", body, {"Content-Type": "application/json"})
            answer = json.load(connection.getresponse())
            return answer["summary"] if answer.get("id") == row["id"] else None, time.perf_counter() - started

        try:
            ask(rows[0])
            alone = None
            for clients in (1, 16):
                with ThreadPoolExecutor(clients) as pool:
                    started = time.perf_counter()
                    summaries, waits = zip(*pool.map(ask, rows), strict=True)
                rate, alone = len(rows) / (time.perf_counter() - started), alone or summaries
                same = sum(a == b for a, b in zip(alone, summaries, strict=True))
                print(f"{clients:>2} clients{rate:6.2f} a second, median wait {median(waits):.2f} s;", end=" ")
                print(f"{summaries.count(None)} of {len(rows)} lost, {same} as for one client", flush=True)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
