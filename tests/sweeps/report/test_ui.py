import socket
import threading
import urllib.request
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from monna_sweeps.errors import InputError
from monna_sweeps.store.ui import serve


class Healthy(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()


def test_no_link_leads_to_another_server_that_took_the_port_during_the_start(study, project):
    project.file, project.store = study.file, study.store
    ui = project.start("ui")
    words = ui.until(lambda: [word for child in ui.descendants() if "--port" in (w := child.cmdline()) for word in w])
    port = int(words[words.index("--port") + 1])
    with ExitStack() as stack:
        with suppress(OSError):  # another test's UI may have been quicker
            other = stack.enter_context(HTTPServer(("127.0.0.1", port), Healthy))
            threading.Thread(target=other.serve_forever, daemon=True).start()
            stack.callback(other.shutdown)
        server = ui.until(lambda: ui.out).partition("/#")[0]
        assert server != f"http://127.0.0.1:{port}"
        with urllib.request.urlopen(f"{server}/api/2.0/mlflow/experiments/get?experiment_id=0") as response:
            assert study.store.as_uri() in response.read().decode()


def test_a_port_that_was_asked_for_is_not_swapped_for_another(study):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with pytest.raises(InputError, match=f"Port {port} is in use"), serve(study.store, port):
            pass
