"""A stand-in for the OpenAI API and for an Inference endpoint."""

import base64
import email
import json

from sofake.core.images import encode
from support.pictures import photo
from support.server import Server


class Services(Server):
    def __init__(self):
        super().__init__()
        self.reply = lambda prompt: "A dog on the grass."
        self.edits, self.keys, self.answered = [], set(), 0

    def answer(self, request):
        self.keys.add(request.headers.get("Authorization"))
        self.answered += 1
        if request.path.endswith("/chat/completions"):
            prompt = json.loads(request.body)["messages"][0]["content"][1]["text"]
            return 200, {"choices": [{"index": 0, "message": {"role": "assistant", "content": self.reply(prompt)}}]}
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
            return 200, {"created": 0, "data": [{"b64_json": base64.b64encode(image).decode()}]}
        return 200, image, {"Content-Type": "image/png"}
