"""Either end of an HTTP/2 connection, frame by frame, so that a test can also break the rules."""

import collections
import concurrent.futures
import ssl

import hpack
from hyperframe import frame as frames
from support.proxy_rig import HOST, read_exactly

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
WINDOW = 65535
FRAME_SIZE = 16384
NO_ERROR, PROTOCOL_ERROR, INTERNAL_ERROR, FLOW_CONTROL_ERROR = range(4)
REFUSED_STREAM, CANCEL, ENHANCE_YOUR_CALM = 7, 8, 11

# `value` is the fields of "head", the bytes of "data", or the code of "reset" or "goaway".
Event = collections.namedtuple("Event", "kind stream value ends", defaults=[0, None, False])


def head(path="/", *fields, method="GET", authority=HOST, scheme="https"):
    pseudo = {":method": method, ":scheme": scheme, ":authority": authority, ":path": path}
    return [*((name, value) for name, value in pseudo.items() if value is not None), *fields]


def grpc_message(content, is_compressed=False):
    return bytes([is_compressed]) + len(content).to_bytes(4, "big") + content


class Peer:
    def __init__(self, socket, is_client):
        self.socket, self.awaits_preface = socket, not is_client
        self.encoder, self.decoder = hpack.Encoder(), hpack.Decoder(1 << 20)
        self.credit = collections.defaultdict(lambda: WINDOW)
        self.settings, self.unread = {}, collections.deque()
        self.last_stream = -1
        self.send(PREFACE if is_client else b"", frames.SettingsFrame())
        self.grant(0, 1 << 30)

    def send(self, *pieces):
        data = b"".join(each if isinstance(each, bytes) else each.serialize() for each in pieces)
        self.socket.sendall(data)

    def head_frames(self, stream, fields, ends):
        block = self.encoder.encode(fields, huffman=False)
        first, *rest = (block[at : at + FRAME_SIZE] for at in range(0, len(block), FRAME_SIZE))
        made = [frames.HeadersFrame(stream, first, flags=["END_STREAM"] * ends)]
        made += [frames.ContinuationFrame(stream, piece) for piece in rest]
        made[-1].flags.add("END_HEADERS")
        return made

    def send_head(self, stream, fields, ends=False):
        self.send(*self.head_frames(stream, fields, ends))

    def open(self, fields, ends=True):
        self.last_stream += 2
        self.send_head(self.last_stream, fields, ends)
        return self.last_stream

    def send_data(self, stream, data, ends=False):
        """Does not wait for credit."""
        self.credit[stream] -= len(data)
        for at in range(0, len(data) or 1, FRAME_SIZE):
            flags = ["END_STREAM"] * (ends and at + FRAME_SIZE >= len(data))
            self.send(frames.DataFrame(stream, data[at : at + FRAME_SIZE], flags=flags))

    def answer(self, stream, body, *fields):
        self.send_head(stream, [(":status", "200"), *fields])
        self.send_data(stream, body, True)

    def reset(self, stream, code=CANCEL):
        self.send(frames.RstStreamFrame(stream, code))

    def grant(self, stream, length):
        self.send(frames.WindowUpdateFrame(stream, length))

    def read_frame(self):
        if self.awaits_preface:
            assert read_exactly(self.socket, len(PREFACE)) == PREFACE
            self.awaits_preface = False
        try:
            header = read_exactly(self.socket, 9)
        except (ConnectionError, ssl.SSLError):
            return None
        if not header:
            return None
        frame, length = frames.Frame.parse_frame_header(memoryview(header))
        frame.parse_body(memoryview(read_exactly(self.socket, length)))
        return frame

    def read_event(self):
        """None for a frame that only keeps the connection going."""
        frame = self.read_frame()
        if frame is None:
            return Event("closed")
        ends = "END_STREAM" in frame.flags
        if isinstance(frame, frames.HeadersFrame):
            block, last = frame.data, frame
            while "END_HEADERS" not in last.flags:
                block += (last := self.read_frame()).data
            return Event("head", frame.stream_id, self.decoder.decode(block), ends)
        if isinstance(frame, frames.DataFrame):
            return Event("data", frame.stream_id, bytes(frame.data), ends)
        if isinstance(frame, frames.RstStreamFrame):
            return Event("reset", frame.stream_id, frame.error_code, True)
        if isinstance(frame, frames.GoAwayFrame):
            assert b"s3cret" not in frame.additional_data
            return Event("goaway", 0, frame.error_code)
        if isinstance(frame, frames.PingFrame):
            return Event("pong")
        if isinstance(frame, frames.WindowUpdateFrame):
            self.credit[frame.stream_id] += frame.window_increment
            return None
        assert isinstance(frame, frames.SettingsFrame)
        if "ACK" not in frame.flags:
            self.settings.update(frame.settings)
            self.send(frames.SettingsFrame(flags=["ACK"]))
        return None

    def next(self):
        event = self.unread.popleft() if self.unread else None
        while event is None:
            event = self.read_event()
        return event

    def settle(self):
        """Returns once the other end has taken in all that was sent, and answered it."""
        for _ in range(2):
            self.send(frames.PingFrame(0, b"settled?"))
            while (event := self.read_event()) != Event("pong"):
                assert event != Event("closed")
                self.unread.extend([event] if event else [])

    def pending(self):
        self.settle()
        return [self.unread.popleft() for _ in range(len(self.unread))]

    def until_closed(self):
        return list(iter(self.next, Event("closed")))

    def message(self, stream):
        """The events of one stream, up to its end."""
        events = []
        while not events or not events[-1].ends:
            event = self.next()
            assert event.kind != "closed", events
            events += [event] if event.stream == stream else []
        return events

    def reply(self, stream):
        """The first head as a dictionary, and the content."""
        events = self.message(stream)
        assert events[0].kind == "head" and events[-1].kind != "reset", events
        return dict(events[0].value), content_of(events)


def content_of(events):
    return b"".join(event.value for event in events if event.kind == "data")


def shake_hands(rig, certificate, task_offers=("h2", "http/1.1"), server_offers=("h2",)):
    """The task's TLS socket, and the server's."""
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(certificate)
    server.set_alpn_protocols(server_offers)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        accepted = pool.submit(lambda: server.wrap_socket(rig.accept(), server_side=True))
        return connect_task(rig, task_offers), rig.own(accepted.result())


def connect_task(rig, offers=("h2",)):
    context = ssl.create_default_context(cadata=rig.ready["pem_bundle"])
    context.set_alpn_protocols(offers)
    return rig.own(context.wrap_socket(rig.connect(), server_hostname=HOST))
