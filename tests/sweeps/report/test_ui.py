import socket


def test_a_port_that_was_asked_for_is_not_swapped_for_another(study, project):
    project.file, project.store = study.file, study.store
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        ended = project.start("ui", "--port", port).wait()
    assert (ended.code, ended.out) == (2, "")
    assert f"Port {port} is in use" in ended.err
