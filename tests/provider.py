"""A scripted model on loopback, in the wire formats of the providers that we support.

Directives in the newest prompt choose the reply:
  @@tool NAME {json}   call a tool; one a line, in order. $SUM is the request's first summary, $MSG an early message
  @@repeat N FILE      read FILE N times, counting across retries, then say "job done"
  @@overflow TAG       refuse the first request with this tag as too long
  @@fail STATUS [N]    answer with this status, always or N times, once the tool calls are done
  @@slow SECONDS       wait before the final answer
  @@say TEXT           the reply
"""

import json
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from lossless_claw import tokens

HOST_NOTES = ("<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT", "OpenClaw runtime context", "Image(s) from tool", "<lcm-history")
OUR_PROMPTS = ("Summarise this part", "Merge these", "Answer the question from", "Reply with one word")
TOO_LONG = "This model's maximum context length is 32000 tokens. However, your messages resulted in 40000 tokens."


def text_in(value):
    if isinstance(value, list):
        return "\n".join(filter(None, map(text_in, value)))
    if isinstance(value, dict):
        return text_in(value.get("text") or value.get("content") or value.get("output") or value.get("parts") or "")
    return value or ""


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    size: int = 0
    status: int = 200

    @property
    def turns(self):
        """Role and text of each message, whatever the format."""
        system = self.body.get("system") or self.body.get("instructions") or self.body.get("system_instruction")
        turns = [("system", text_in(system))] if system else []
        for item in self.body.get("messages") or self.body.get("input") or self.body.get("contents"):
            parts = item.get("content") if isinstance(item.get("content"), list) else []
            results = [part for part in parts if part.get("type") == "tool_result"]
            role = "tool" if item.get("type") == "function_call_output" else item.get("role", "assistant")
            turns += [("tool", text_in(part)) for part in results]
            rest = [part for part in parts if part not in results]
            turns += [(role, text_in(part)) for part in rest] if parts else [(role, text_in(item))]
        return turns

    @property
    def text(self):
        return "\n".join(text for _, text in self.turns)

    @property
    def history(self):
        return "\n".join(text for role, text in self.turns if role not in ("system", "developer"))

    @property
    def is_ours(self):
        return self.turns[0][1].startswith(OUR_PROMPTS)

    @property
    def reply_room(self):
        return self.body.get("max_completion_tokens") or self.body.get("max_tokens") or 10**6

    @property
    def results(self):
        return [text for role, text in self.turns if role == "tool"]


@dataclass
class Reply:
    text: str = ""
    call: tuple | None = None
    status: int = 200
    stop: str = "stop"
    headers: tuple = ()


class Provider:
    def __init__(self):
        self.requests: list[Request] = []
        self.windows = {"small": 32_000}
        self.summarise = self.summary  # tests put faults here
        self.counts = Counter()
        self.released = threading.Event()
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                status, kind, headers, payload = provider.answer(Request(self.path, dict(self.headers), body))
                self.send_response(status)
                for name, value in (("content-type", kind), *headers):
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(payload.encode())

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.handle_error = lambda *_: None  # a client that gave up
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.released.set()
        self.server.shutdown()
        self.server.server_close()

    @property
    def summaries(self):
        return [request for request in self.requests if request.is_ours]

    def summary(self, request):
        if request.turns[0][1].startswith("Answer"):
            return Reply(f"The records say so [{re.search(r'msg_[0-9_]+', request.history)[0]}].")
        return Reply(f"Model summary {len(self.summaries)}. " + "They talked. " * (len(request.history) // 700))

    def script(self, request):
        turns = request.turns
        asked = [at for at, (role, text) in enumerate(turns) if role == "user" and not text.startswith(HOST_NOTES)]
        asked = [at for at in asked if not turns[at][1].partition("] ")[2].startswith("Continue the current task")]
        asked = [at for at in asked if not turns[at][1].startswith("Continue the current task")]
        prompt = turns[asked[-1]][1] if asked else ""
        given = dict(re.findall(r"@@(\w+) (.*)", prompt))
        if request.size > self.windows.get(request.body["model"], 128_000):
            return Reply(TOO_LONG, status=400)
        if request.reply_room < 16:
            return Reply("I", stop="length")
        if "repeat" in given:
            times, path = given["repeat"].split()
            self.counts[path] += 1
            arguments = json.dumps({"path": path, "offset": self.counts[path]})
            return Reply("job done") if self.counts[path] > int(times) else Reply(call=("read", arguments))
        done = sum(role == "tool" for role, _ in turns[asked[-1] :]) if asked else 0
        for name, arguments in re.findall(r"@@tool (\S+) (.*)", prompt)[done : done + 1]:
            for mark, prefix in (("$SUM", "sum"), ("$MSG", "msg")):
                where = "\n".join(request.results[::-1]) if prefix == "msg" else request.history
                found = re.findall(rf"{prefix}_[0-9a-f_]+", where)
                arguments = arguments.replace(
                    mark, (found[0] if prefix == "sum" else min(found, key=len)) if found else ""
                )
            return Reply(call=(name, arguments))
        self.counts[prompt[-200:].partition("@@")[2]] += 1
        tries = self.counts[prompt[-200:].partition("@@")[2]]
        if "overflow" in given and tries == 1:
            return Reply(TOO_LONG, status=400)
        status, *times = given.get("fail", "0 0").split()
        if tries <= int(*times or [10**6]):
            return Reply("scripted failure", status=int(status))
        self.released.wait(float(given.get("slow", 0)))
        return Reply("HEARTBEAT_OK" if "heartbeat" in prompt.lower() else given.get("say", "ok"))

    def answer(self, request):
        if request.path.endswith("/embeddings"):
            if len(request.body["input"]) > 100:
                return 400, "application/json", (), json.dumps({"error": {"message": "at most 100 in a batch"}})
            vectors = [[text.count(word) + 0.01 for word in ("cat", "kitten")] for text in request.body["input"]]
            data = [{"object": "embedding", "index": n, "embedding": [a + b, 1]} for n, (a, b) in enumerate(vectors)]
            return 200, "application/json", (), json.dumps({"object": "list", "data": data, "model": "e"})
        if request.path.endswith("/api/show"):
            return 200, "application/json", (), "{}"
        request.size = tokens.count(request.text + json.dumps(request.body.get("tools", "")))
        self.requests.append(request)
        reply = self.summarise(request) if request.is_ours else self.script(request)
        request.status = reply.status
        if reply.status != 200:
            code = "context_length_exceeded" if reply.text == TOO_LONG else "scripted"
            error = {
                "error": {
                    "message": reply.text,
                    "type": "server_error" if reply.status >= 500 else "invalid_request_error",
                    "code": code,
                }
            }
            return reply.status, "application/json", reply.headers, json.dumps(error)
        formats = {"/messages": anthropic, "/responses": responses, ":generateContent": gemini, "/api/chat": ollama}
        render = next((render for end, render in formats.items() if end in request.path), completions)
        whole, stream = render(request, reply, f"{len(self.requests)}{time.time_ns() % 10**6}")
        if not request.body.get("stream"):
            return 200, "application/json", (), json.dumps(whole)
        named = [(f"event: {event['type']}\n" if "type" in event else "", json.dumps(event)) for event in stream]
        done = "data: [DONE]\n\n" if render is completions else ""
        return 200, "text/event-stream", (), "".join(f"{name}data: {data}\n\n" for name, data in named) + done


def completions(request, reply, n):
    message = {"role": "assistant", "content": reply.text}
    if reply.call:
        function = {"name": reply.call[0], "arguments": reply.call[1]}
        message = {
            "role": "assistant",
            "tool_calls": [{"index": 0, "id": f"call_{n}", "type": "function", "function": function}],
        }
    head = {"id": f"reply-{n}", "created": 0, "model": request.body["model"], "object": "chat.completion"}
    end = {"index": 0, "finish_reason": "tool_calls" if reply.call else reply.stop}
    usage = {"prompt_tokens": request.size, "completion_tokens": 5, "total_tokens": request.size + 5}
    stream = [
        head | {"choices": [{"index": 0, "delta": message}]},
        head | {"choices": [end | {"delta": {}}], "usage": usage},
    ]
    return head | {"choices": [end | {"message": message}], "usage": usage}, stream


def anthropic(request, reply, n):
    usage, stop = {"input_tokens": request.size, "output_tokens": 5}, "tool_use" if reply.call else "end_turn"
    head = {"id": f"msg{n}", "type": "message", "role": "assistant", "model": request.body["model"], "usage": usage}
    thinking = [
        {"type": "thinking_delta", "thinking": f"thought {n}"},
        {"type": "signature_delta", "signature": f"signed{n}"},
    ]
    last = ({"type": "text", "text": ""}, [{"type": "text_delta", "text": reply.text}])
    if reply.call:
        use = {"type": "tool_use", "id": f"toolu_{n}", "name": reply.call[0], "input": {}}
        last = (use, [{"type": "input_json_delta", "partial_json": reply.call[1]}])
    stream = [{"type": "message_start", "message": head | {"content": []}}]
    for at, (block, deltas) in enumerate([({"type": "thinking", "thinking": ""}, thinking), last]):
        stream.append({"type": "content_block_start", "index": at, "content_block": block})
        stream += [{"type": "content_block_delta", "index": at, "delta": delta} for delta in deltas]
        stream.append({"type": "content_block_stop", "index": at})
    stream += [{"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}, {"type": "message_stop"}]
    return head | {"content": [{"type": "text", "text": reply.text}], "stop_reason": stop}, stream


def responses(request, reply, n):
    thought = {"type": "reasoning", "id": f"rs_{n}", "summary": [], "encrypted_content": f"signed{n}"}
    content = [{"type": "output_text", "text": reply.text, "annotations": []}]
    item = {"type": "message", "id": f"msg_x{n}", "role": "assistant", "status": "completed", "content": content}
    if reply.call:
        item = {
            "type": "function_call",
            "id": f"fc_{n}",
            "call_id": f"call_{n}",
            "name": reply.call[0],
            "arguments": reply.call[1],
        }
    usage = {"input_tokens": request.size, "output_tokens": 5, "total_tokens": request.size + 5}
    whole = {
        "id": f"resp_{n}",
        "object": "response",
        "created_at": 0,
        "model": request.body["model"],
        "status": "completed",
    }
    whole |= {"output": [thought, item], "usage": usage}
    stream = [{"type": "response.created", "response": whole | {"status": "in_progress", "output": []}}]
    for at, output in enumerate(whole["output"]):
        stream += [
            {"type": f"response.output_item.{step}", "output_index": at, "item": output} for step in ("added", "done")
        ]
    return whole, [*stream, {"type": "response.completed", "response": whole}]


def gemini(request, reply, _):
    usage = {"promptTokenCount": request.size, "candidatesTokenCount": 5, "totalTokenCount": request.size + 5}
    content = {"role": "model", "parts": [{"text": reply.text}]}
    return {"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": usage}, []


def ollama(request, reply, _):
    message = {"role": "assistant", "content": reply.text}
    return {"model": request.body["model"], "message": message, "done": True, "done_reason": "stop"}, []
