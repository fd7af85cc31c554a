"""A chat-completions server that costs far less than the host, so that a benchmark measures the host.

The latest prompt says what to answer: `stream N` is N chunks at 20 a second, `chunks N` is N at once, and `steps N`
is N commands. `script N` runs the workspace's `./script`, and then N - 1 times `cat log`. It prints its port.
"""

import asyncio
import json
import re
import resource
import sys

TICK_SECONDS = 0.05
PROMPT = re.compile(rb'"(stream|chunks|steps|script) (\d+)"')
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(delta, finish=None):
    event = f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta, 'finish_reason': finish}]})}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(event), event)


WORD = chunk({"content": "word "})
END = chunk({}, "stop") + b"e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n"
streams, held = {}, {}
awaited = int(sys.argv[1]) if sys.argv[1:] else 1  # no stream begins until this many are open


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.received, self.size = transport, bytearray(), None

    def data_received(self, data):
        self.received += data
        if self.size is None and (end := self.received.find(b"\r\n\r\n")) >= 0:
            self.size = end + 4 + int(re.search(rb"(?i)content-length: (\d+)", self.received)[1])
        if self.size is not None and len(self.received) >= self.size:
            body, self.received, self.size = self.received, bytearray(), None
            self.answer(body)

    def answer(self, body):
        prompt = max(body.rfind(b'"%s ' % word) for word in (b"stream", b"chunks", b"steps", b"script"))
        found = PROMPT.match(body, prompt)
        what, number = found.groups() if found else (b"chunks", 1)  # a summary's request has none
        done = body.count(b'"role":"tool"', prompt)
        if what == b"stream":
            held[self.transport] = int(number)
            self.transport.write(HEAD)
        elif what in (b"steps", b"script") and done < int(number):
            command = f"echo {done}" if what == b"steps" else "cat log" if done else "./script"
            function = {"name": "Bash", "arguments": json.dumps({"command": command})}
            self.transport.write(HEAD + chunk({"tool_calls": [{"index": 0, "function": function}]}) + END)
        else:
            self.transport.write(HEAD + WORD * (int(number) if what == b"chunks" else 1) + END)


async def main():
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    due = loop.time()
    while True:
        await asyncio.sleep((due := due + TICK_SECONDS) - loop.time())
        if len(held) >= awaited:
            streams.update(held)
            held.clear()
        for transport in list(streams):
            streams[transport] -= 1
            transport.write(WORD if streams[transport] else WORD + END)
            if not streams[transport]:
                del streams[transport]


resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
asyncio.run(main())
