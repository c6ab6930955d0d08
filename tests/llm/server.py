"""A real OpenAI-compatible HTTP server on loopback, which replays given replies.

    with serve(["Strategy: ...", Response(500)]) as server:
        Client("any").complete(prompt)
        server.prompts

While it runs, OPENAI_BASE_URL points at it and OPENAI_API_KEY is a dummy, in this process and its children.
"""

import contextlib
import json
import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

KEY = "test-key-0123456789"


@dataclass(frozen=True)
class Response:
    """A raw answer. A body that is not a string is sent as JSON. `pieces` are streamed, each after the delay."""

    status: int = 200
    body: object = ""
    headers: dict[str, str] = field(default_factory=dict)
    delay_s: float = 0
    pieces: Iterable[str] = ()


HANG_UP = Response(status=0)
EXHAUSTED = Response(429, {"error": {"code": "insufficient_quota", "message": "No replies are left."}})


def completion(content, *, finish_reason="stop", usage=None):
    choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}
    return Response(body={"object": "chat.completion", "choices": [choice], "usage": usage})


def error(status, message, headers=None, **fields):
    return Response(status, {"error": {"message": message, **fields}}, headers or {})


def stream(*events, delay_s=0):
    pieces = [f"data: {each if isinstance(each, str) else json.dumps(each, ensure_ascii=False)}\n\n" for each in events]
    return Response(headers={"Content-Type": "text/event-stream"}, delay_s=delay_s, pieces=pieces)


def delta(content=None, finish_reason=None):
    return {"choices": [{"index": 0, "delta": {"content": content}, "finish_reason": finish_reason}]}


def prompt_of(request):
    return request.get("input") or "\n".join(message["content"] for message in request["messages"])


@dataclass
class Server:
    url: str = ""
    requests: list[dict] = field(default_factory=list)  # the JSON bodies, in order of arrival
    authorizations: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)

    @property
    def prompts(self):
        return [prompt_of(request) for request in self.requests]


@contextlib.contextmanager
def serve(replies):
    """`replies` is a list, or a function of the request's JSON body. A reply is the model's text, or a Response.

    Past the end of a list the server is out of quota, which is fatal to the client.
    """
    server, lock, closing = Server(), threading.Lock(), threading.Event()

    def respond(request, authorization, path):
        with lock:
            index = len(server.requests)
            server.requests.append(request)
            server.authorizations.append(authorization)
            server.paths.append(path)
        reply = replies(request) if callable(replies) else replies[index] if index < len(replies) else EXHAUSTED
        if isinstance(reply, Response):
            return reply
        usage = {"prompt_tokens": len(prompt_of(request)) // 4 + 1, "completion_tokens": len(reply) // 4}
        if not request.get("stream"):
            return completion(reply, usage=usage)
        counts = [{"choices": [], "usage": usage}] if "stream_options" in request else []
        return stream(delta(reply[:9]), delta(reply[9:]), delta(finish_reason="stop"), *counts, "[DONE]")

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            response = respond(request, self.headers["Authorization"], self.path)
            if closing.wait(response.delay_s) or response is HANG_UP:
                return
            body = (response.body if isinstance(response.body, str) else json.dumps(response.body)).encode()
            self.send_response(response.status)
            length = {} if response.pieces else {"Content-Length": len(body)}
            for name, value in {"Content-Type": "application/json", **length, **response.headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body)
                for piece in response.pieces:
                    if closing.wait(response.delay_s):
                        break
                    self.wfile.write(piece.encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        server.url = f"http://127.0.0.1:{http.server_port}/v1"
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        try:
            with mock.patch.dict(os.environ, OPENAI_BASE_URL=server.url, OPENAI_API_KEY=KEY, no_proxy="127.0.0.1"):
                yield server
        finally:
            closing.set()
            http.shutdown()
