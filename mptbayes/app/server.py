"""Serve the page to this computer alone."""

import shutil
import socket
import tempfile
import webbrowser
from pathlib import Path
from typing import Any

import matplotlib
import uvicorn
from shiny import App
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse

from mptbayes.app.editing import editor
from mptbayes.app.layout import page
from mptbayes.app.running import runner
from mptbayes.errors import MPTError

_LOOPBACK = "127.0.0.1"


def _own_page_only(app: Any, port: int) -> Any:
    """Any site that the user visits could otherwise talk to this port."""
    hosts = {f"{name}:{port}" for name in (_LOOPBACK, "localhost")}

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            own = f"http://{headers.get('host')}"
            if headers.get("host") not in hosts or headers.get("origin", own) != own:
                if scope["type"] == "websocket":
                    return await send({"type": "websocket.close"})
                return await PlainTextResponse("Forbidden", 403)(scope, receive, send)
        return await app(scope, receive, send)

    return guarded


def serve(port: int, browser: bool) -> None:
    """Until Ctrl-C. With port 0, the system chooses one."""
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except (OSError, OverflowError) as error:
        raise MPTError(f"Cannot use port {port} ({error}). Choose another with --port.") from None
    port = listener.getsockname()[1]
    matplotlib.use("Agg")
    with tempfile.TemporaryDirectory(prefix="mptbayes-", ignore_cleanup_errors=True) as root:

        def tab(inputs: Any, output: Any, session: Any) -> None:
            folder = Path(tempfile.mkdtemp(dir=root))
            runner(inputs, output, session, folder, editor(inputs, folder))
            session.on_ended(lambda: shutil.rmtree(folder, ignore_errors=True))

        app, address = _own_page_only(App(page(), tab), port), f"http://{_LOOPBACK}:{port}"
        print(f"mptbayes is at {address}\nKeep this window open. Ctrl-C stops it.", flush=True)
        if browser:
            webbrowser.open(address)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)
        uvicorn.Server(config).run([listener])
