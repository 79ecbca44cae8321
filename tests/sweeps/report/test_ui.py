import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer


class Healthy(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()


def test_no_link_leads_to_another_server_that_took_the_port_during_the_start(study, project):
    project.file, project.store = study.file, study.store
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    ui = project.start("ui", "--port", address[1])
    ui.until(ui.descendants)
    with HTTPServer(address, Healthy) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        ended = ui.wait()
        other.shutdown()
    assert (ended.code, ended.out) == (2, "")
    assert f"Port {address[1]} is in use" in ended.err
