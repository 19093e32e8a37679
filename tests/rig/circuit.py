"""One Channel Access connection to a known port, with no search and no timeouts of its own."""

import socket

import caproto as ca


class Circuit:
    def __init__(self, port, *names):
        self._socket = socket.create_connection(("127.0.0.1", port), timeout=120)
        self._circuit = ca.VirtualCircuit(ca.CLIENT, ("127.0.0.1", port), priority=0)
        self._channels = {name: ca.ClientChannel(name, self._circuit) for name in names}
        self._send(ca.VersionRequest(0, 13), ca.HostNameRequest("h"), ca.ClientNameRequest("u"))
        for channel in self._channels.values():
            self._send(channel.create())
            self._receive(ca.CreateChanResponse)

    def _send(self, *commands):
        self._socket.sendall(b"".join(self._circuit.send(*commands)))

    def _receive(self, kind):
        while True:
            data = self._socket.recv(4096)
            assert data, "the server closed the connection"
            commands, _ = self._circuit.recv(data)
            for command in commands:
                self._circuit.process_command(command)
            if found := [command for command in commands if isinstance(command, kind)]:
                return found[0]

    def send_put(self, name, state):
        self._send(self._channels[name].write([state.encode()], ca.ChannelType.STRING, notify=True))

    def put_succeeded(self):
        return bool(self._receive(ca.WriteNotifyResponse).status.success)

    def get(self, name):
        """Its value as text, and its alarm's severity."""
        self._send(self._channels[name].read(data_type=ca.ChannelType.TIME_STRING))
        reply = self._receive(ca.ReadNotifyResponse)
        return reply.data[0].decode(), reply.metadata.severity

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.close()
