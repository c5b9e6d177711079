"""A stand-in for the OpenAI API and for an Inference endpoint."""

import base64
import email
import json

from sofake.imaging.images import encode
from support.pictures import photo
from support.servers.loopback import Server


def openai_error(status, code, message, param=None):
    return status, {"error": {"code": code, "message": message, "param": param, "type": "invalid_request_error"}}


class Services(Server):
    def __init__(self):
        super().__init__()
        self.reply = lambda prompt: "A dog on the grass."
        self.edits, self.keys, self.answered = [], set(), 0
        self.heard = ""
        self.reasoning_tokens, self.takes_temperature = 0, True

    def answer(self, request):
        self.keys.add(request.headers.get("Authorization"))
        self.heard += f"{request.path}\n{request.headers}"
        if request.path.endswith("/chat/completions"):
            return self._chat(json.loads(request.body))
        self.answered += 1
        image = encode(photo(5000 + self.answered, (128, 128)))
        if request.path.endswith("/images/edits"):
            form = email.message_from_bytes(
                f"Content-Type: {request.headers['Content-Type']}\n\n".encode() + request.body
            )
            self.edits.append(
                {
                    part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
                    for part in form.get_payload()
                }
            )
        if "/images/" in request.path:
            return 200, {
                "created": 0,
                "model": "painter-2026-09-08",
                "data": [{"b64_json": base64.b64encode(image).decode()}],
            }
        return 200, image, {"Content-Type": "image/png"}

    def _chat(self, asked):
        if "temperature" in asked and not self.takes_temperature:
            return openai_error(400, "unsupported_value", "'temperature' does not support 0", "temperature")
        self.answered += 1
        if asked["max_completion_tokens"] <= self.reasoning_tokens:
            text, finish = "", "length"
        else:
            text, finish = self.reply(asked["messages"][0]["content"][1]["text"]), "stop"
        return 200, {
            "choices": [{"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": text}}]
        }
