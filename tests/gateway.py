"""The real OpenClaw in a scratch home, with this plugin linked and the scripted provider as its only model."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest
from websockets.sync.client import connect

ROOT = Path(__file__).resolve().parents[1]
CURRENT = ROOT / "tests/host/node_modules/openclaw/openclaw.mjs"
OLDEST = ROOT / "tests/host/old/node_modules/openclaw/openclaw.mjs"
TOKEN = "scratch-token"
QUIET = [
    "DO_NOT_TRACK",
    "NO_COLOR",
    "OPENCLAW_OFFLINE",
    "OPENCLAW_NO_AUTO_UPDATE",
    "OPENCLAW_DISABLE_BONJOUR",
    "OPENCLAW_SKIP_CHANNELS",
]


def node():
    path = shutil.which("node")
    version = (
        subprocess.run([path, "-p", "process.versions.node"], capture_output=True, text=True).stdout if path else "0"
    )
    if int(version.split(".")[0]) < 24 or not CURRENT.exists():
        pytest.exit("The tests need Node 24 and the pinned OpenClaw. Run scripts/test, which installs both.", 1)
    return path


def until(check, seconds=60, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, f"{what} did not come about"
        time.sleep(0.05)
    return value


def merged(base, extra):
    both = isinstance(base, dict) and isinstance(extra, dict)
    return base | {key: merged(base.get(key), value) for key, value in extra.items()} if both else extra


class OpenClaw:
    def __init__(self, home, provider, program=CURRENT, config=None):
        self.home, self.provider, self.program = Path(home), provider, program
        self.state, self.log = self.home / ".openclaw", self.home / "host.log"
        self.workspace = self.state / "workspace"
        self.workspace.mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.env = dict.fromkeys(QUIET, "1") | {
            "HOME": str(home),
            "TMPDIR": str(home),
            "OPENCLAW_EXEC_SHELL_SNAPSHOT": "0",
        }
        self.env |= {"PATH": os.pathsep.join([str(Path(node()).parent), "/usr/bin", "/bin"])}
        self.env |= {"NODE_COMPILE_CACHE": str(ROOT / ".cache/node-compile")}
        self.process = self.socket = None
        self.sockets, self.events = ExitStack(), []
        self.configure(merged(self._base(), config or {}))

    def _base(self):
        def provider(api, path="/v1", **more):
            sizes = {"main": (128_000, 4096), "small": (32_000, 2048)}
            models = [
                {
                    "id": name,
                    "name": name,
                    "contextWindow": window,
                    "maxTokens": most,
                    "input": ["text", "image"],
                    **more,
                }
                for name, (window, most) in sizes.items()
            ]
            return {"baseUrl": self.provider.url + path, "apiKey": "fake-key", "api": api, "models": models}

        config = {
            "update": {"checkOnStart": False},
            "discovery": {"mdns": {"mode": "off"}},
            "logging": {"file": str(self.home / "openclaw.log")},
            "gateway": {
                "mode": "local",
                "bind": "loopback",
                "port": self.port,
                "auth": {"mode": "token", "token": TOKEN},
            },
            "models": {"providers": {"mock": provider("openai-completions")}},
            "agents": {
                "defaults": {"model": {"primary": "mock/small"}, "skipBootstrap": True, "heartbeat": {"every": "0m"}}
            },
            "plugins": {"slots": {"memory": "none"}},
        }
        others = {
            "claude": provider("anthropic-messages", "", reasoning=True),
            "gpt": provider("openai-responses", reasoning=True),
        }
        newer = {"telemetry": {"enabled": False}, "models": {"catalogRefresh": {"enabled": False}, "providers": others}}
        older = {"gateway": {"http": {"endpoints": {"chatCompletions": {"enabled": True}}}}}
        return merged(config, newer if self.program == CURRENT else older)

    def configure(self, extra):
        path = self.state / "openclaw.json"
        draft = path.with_suffix(".new")
        draft.write_text(json.dumps(merged(json.loads(path.read_text()) if path.exists() else {}, extra)))
        draft.replace(path)

    def run(self, *arguments):
        command = [node(), self.program, *map(str, arguments)]
        done = subprocess.run(
            command, env=self.env, cwd=self.home, capture_output=True, text=True, stdin=subprocess.DEVNULL
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def link(self, folder=ROOT / "node-bridge"):
        self.run(
            "plugins", "install", "--link", folder, *(["--force", "--accept-capabilities"] * (self.program == CURRENT))
        )

    def lcm(self, *arguments, check=True):
        command = [sys.executable, "-m", "lossless_claw", *map(str, arguments)]
        return subprocess.run(command, env=self.env, capture_output=True, encoding="utf-8", check=check).stdout

    def start(self):
        with self.log.open("a") as log:
            command = [node(), self.program, "gateway", "run"]
            self.process = subprocess.Popen(
                command, env=self.env, cwd=self.home, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        until(self._connect, 180, "the gateway's start")

    def _connect(self):
        assert self.process.poll() is None, self.log.read_text()[-3000:]
        with suppress(Exception):
            self.socket = self.sockets.enter_context(
                connect(f"ws://127.0.0.1:{self.port}", max_size=None, max_queue=None, proxy=None, ping_interval=None)
            )
            self.socket.recv(10)
            client = {"id": "gateway-client", "version": "0", "platform": sys.platform, "mode": "backend"}
            hello = {
                "minProtocol": 3,
                "maxProtocol": 4,
                "client": client,
                "role": "operator",
                "scopes": ["operator.admin"],
            }
            return self.call("connect", **hello, auth={"token": TOKEN})
        time.sleep(0.5)
        return None

    def stop(self):
        if self.process:
            self.sockets.close()
            self.process.terminate()
            try:
                self.process.wait(40)
            finally:
                self.process.kill()
                self.process = None

    def restart(self, extra):
        self.stop()
        self.configure(extra)
        self.start()

    def _next(self, wanted):
        while True:
            for event in self.events:
                if wanted(event):
                    self.events.remove(event)
                    return event
            event = json.loads(self.socket.recv(150))
            if event["type"] == "res" or (event.get("event") == "chat" and event["payload"]["state"] != "delta"):
                self.events.append(event)

    def call(self, method, **params):
        number = str(uuid.uuid4())
        self.socket.send(json.dumps({"type": "req", "id": number, "method": method, "params": params}))
        response = self._next(lambda event: event.get("id") == number)
        assert response["ok"], response
        return response.get("payload")

    def send(self, key, text, **more):
        run = str(uuid.uuid4())
        self.call("chat.send", sessionKey=key, message=text, idempotencyKey=run, **more)
        return run

    def reply(self, run):
        def ends(event):
            return (
                event.get("event") == "chat" and event["payload"]["runId"] == run and event["payload"]["state"] in ENDS
            )

        payload = self._next(ends)["payload"]
        said = "".join(part.get("text", "") for part in (payload.get("message") or {}).get("content", []))
        return said if payload["state"] == "final" else f"{payload['state']}: {payload.get('errorMessage', '')}"

    def chat(self, key, text, **more):
        if self.program == CURRENT:
            return self.reply(self.send(key, text, **more))
        # Older gateways let only paired devices write over the socket.
        body = json.dumps({"model": "openclaw", "messages": [{"role": "user", "content": text}]})
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=150)) as http:
            headers = {
                "authorization": f"Bearer {TOKEN}",
                "x-openclaw-session-key": key,
                "content-type": "application/json",
            }
            http.request("POST", "/v1/chat/completions", body, headers)
            return json.load(http.getresponse())["choices"][0]["message"]["content"]

    @property
    def last(self):
        """The agent's latest request."""
        return next(request for request in reversed(self.provider.requests) if not request.is_ours)

    def target(self, key):
        session_id = self.call("chat.history", sessionKey=key, limit=1)["sessionId"]
        return {"agentId": key.split(":")[1], "sessionKey": key, "sessionId": session_id}

    def transcript(self, key):
        return self.call("probe.events", **self.target(key))["value"]

    def seed(self, key, messages):
        self.call("probe.append", **self.target(key), messages=[{"message": message} for message in messages])


ENDS = ("final", "error", "aborted")
