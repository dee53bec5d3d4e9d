"""A WSGI API whose quotas come from the decision API. It needs only the standard library.

    GRANTQUOTA_URL=http://127.0.0.1:9464 GRANTQUOTA_SECRET=... python3 decision_api.py
    curl -i -H 'Authorization: Bearer looper-key' http://127.0.0.1:8000
"""

import json
import os
import urllib.request
from http import HTTPStatus
from wsgiref.simple_server import make_server

URL = os.environ["GRANTQUOTA_URL"]
SECRET = os.environ["GRANTQUOTA_SECRET"]

# Stands for your own authentication.
CALLERS = {
    "Bearer looper-key": {"user": "ann", "agent": "looper"},
    "Bearer helper-key": {"user": "ann", "agent": "helper"},
    "Bearer ann-key": {"user": "ann", "person": True},
}

# The secret must not go to a proxy that the environment names.
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def quota(operation, **body):
    """Calls the decision API. A refusal is a value; only a mistake or an outage raises."""
    headers = {"Authorization": f"Bearer {SECRET}", "Content-Type": "application/json"}
    request = urllib.request.Request(f"{URL}/v1/{operation}", json.dumps(body).encode(), headers)
    with opener.open(request, timeout=5) as response:
        return json.load(response)


def app(environ, start_response):
    def respond(status, headers, body):
        start_response(f"{status} {HTTPStatus(status).phrase}", list(headers.items()))
        return [body.encode()]

    caller = CALLERS.get(environ.get("HTTP_AUTHORIZATION"))
    if caller is None:
        return respond(401, {"www-authenticate": "Bearer"}, "")

    decision = quota("charge", caller=caller)
    if not decision["allowed"]:
        return respond(decision["status"], decision["headers"], decision["body"])
    return respond(200, {**decision["headers"], "content-type": "text/plain"}, "Hello\n")


if __name__ == "__main__":
    with make_server("127.0.0.1", int(os.environ.get("PORT", 8000)), app) as server:
        print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
