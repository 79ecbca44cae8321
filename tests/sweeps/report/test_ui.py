import socket

import pytest

from monna_sweeps.errors import InputError
from monna_sweeps.store.ui import serve


def test_a_port_that_was_asked_for_is_not_swapped_for_another(study):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with pytest.raises(InputError, match=f"Port {port} is in use"), serve(study.store, port):
            pass
