"""S3 as moto plays it, on 127.0.0.1 and with dummy keys. It notes its requests, and can drop connections."""

import socket
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest


@contextmanager
def served():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ACCESS_KEY_ID": "dummy"}.items():
            patch.setenv(name, value)  # before any client is made. Workers inherit it
        for name in "AWS_SECRET_ACCESS_KEY", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE":
            patch.setenv(name, "dummy")
        import s3fs
        from moto.server import DomainDispatcherApplication, create_backend_app
        from werkzeug.serving import make_server

        moto = DomainDispatcherApplication(create_backend_app)
        store = SimpleNamespace(gets=[], drops=0, refused_upload=None)

        def application(request, respond):
            method, path = request["REQUEST_METHOD"], request["PATH_INFO"]
            if method == "PUT" and store.refused_upload and path.endswith(store.refused_upload):
                request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
                respond("403 Forbidden", [])
                return
            body = b"".join(moto(request, respond))
            if method == "GET" and path.count("/") > 1:
                store.gets.append((path, len(body)))
                if store.drops:
                    store.drops -= 1
                    yield body[: len(body) // 2]
                    request["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
                    return
            yield body

        server = make_server("127.0.0.1", 0, application, threaded=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        store.options = {"key": "dummy", "secret": "dummy", "endpoint_url": f"http://127.0.0.1:{server.port}"}
        patch.setenv("AWS_ENDPOINT_URL", store.options["endpoint_url"])  # even if the options were lost on the way
        store.files = s3fs.S3FileSystem(**store.options)
        store.files.mkdir("bucket")
        try:
            yield store
        finally:
            store.files.rm("bucket", recursive=True)  # moto keeps it for the whole process
            server.shutdown()
