"""moto's S3 at the address and port given. Each line of input stops it or starts it again, with its objects kept."""

import sys
import threading

from moto.server import create_backend_app
from werkzeug.serving import make_server

if __name__ == "__main__":
    while True:
        with make_server(sys.argv[1], int(sys.argv[2]), create_backend_app("s3"), threaded=True) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            input()
            server.shutdown()
        input()
