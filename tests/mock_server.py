"""An OpenAI-compatible server on loopback. A test sets `reply`, and reads `requests`."""

import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import NamedTuple

KEY = "sk-made-up-for-the-tests"


class Raw(NamedTuple):
    "A response as it is sent."

    body: object
    status: int = 200
    headers: tuple = ()


def completion(content, finish="stop", usage=(100, 10), **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": content, **message}}
    return Raw({"choices": [choice], "usage": {"prompt_tokens": usage[0], "completion_tokens": usage[1]}})


def failure(status, message, headers=(), **fields):
    return Raw({"error": {"message": message, **fields}}, status, headers)


TOO_LONG = failure(400, "request (900 tokens) exceeds the available context size (512 tokens), try increasing it")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        tagged = re.findall(r"<([\w ]+)>\n(.*?)\n</\1>", request["messages"][-1]["content"], re.DOTALL)
        request |= {"texts": dict(tagged), "task": request["messages"][0]["content"]}
        self.server.requests.append(request)
        if self.path != "/v1/chat/completions":
            reply = failure(404, "No such path.")
        elif (key := self.headers["Authorization"]) != f"Bearer {KEY}":
            reply = failure(401, f"Incorrect API key: {key}")
        else:
            reply = self.server.reply(request)
        body, status, headers = completion(reply) if isinstance(reply, str) else reply
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in [("Content-Type", "application/json"), ("Content-Length", len(data)), *headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class MockServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host, self.requests = f"127.0.0.1:{self.server_port}", []
        Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def reply(self, request):
        """Text, or a `Raw`. `request` is the body, with its `task` and its `texts` by their tags.

        By default a claim holds, and a document's summary is its first sentence.
        """
        texts = request["texts"]
        return "Yes" if "claim" in texts else re.split(r"(?<=[.!?])\s", texts["document"])[0]

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)
