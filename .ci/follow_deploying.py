"""Makes the project of docs/deploying.md in this folder, serves it, and tries its promises."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    port = str(probe.getsockname()[1])
http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)


def write_project(page):
    for code, name in re.findall(r"^```py\w*\n(# (\w+\.py)\n.*?)^```", page, re.S | re.M):
        Path(name).write_text(code.replace("2024", port))
    Path("langgraph.json").write_text(re.findall(r"^```json\n(.*?)^```", page, re.S | re.M)[0])


@contextmanager
def dev_server():
    """Ends with kill -9."""
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload"]
    quiet = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "1"}
    with open("server.log", "w") as log:
        server = subprocess.Popen(
            [*command, "--port", port], env=os.environ | quiet, stdout=log, stderr=log
        )
    try:
        for _ in range(600):
            with suppress(httpx.TransportError):
                if server.poll() is not None or http.get("/ok").is_success:
                    break
            time.sleep(0.2)
        yield
    except BaseException:
        print(Path("server.log").read_text()[-5000:])
        raise
    finally:
        server.kill()
        server.wait()


def send(thread, text, id):
    message = {"role": "user", "content": text, "id": id}
    run = {"assistant_id": "agent", "input": {"messages": [message]}, "if_not_exists": "create"}
    return http.post(f"/threads/{thread}/runs/wait", json=run)


write_project(Path(sys.argv[1]).read_text("utf-8"))
with dev_server():
    subprocess.run([sys.executable, "client.py"], check=True)
    [call] = http.get("/turnkeep/calls").json()
    assert send(call["thread_id"], "hello?", "m2").status_code == 409
    assert "send_gift" in http.get("/turnkeep/console").text
shutil.rmtree(".langgraph_api", ignore_errors=True)  # as if it had died before it saved anything

with dev_server():
    decide = f"/turnkeep/calls/{call['call_key']}/decide"
    assert http.post(decide, json={"type": "approve"}).json()["status"] == "done"
    assert http.post(decide, json={"type": "approve"}).status_code == 409
    resent = send(call["thread_id"], 'call send_gift {"item": "mug"}', "m1").json()
    assert "Sent a mug." in resent["messages"][-1]["content"]
assert len(Path("gifts.txt").read_text().splitlines()) == 1
print("The approval outlived a crash. After a double click and a resend, there is one gift.")
