import os
import pickle

import pytest

from accel_magic.watcher import protocol
from accel_magic.watcher.transport import Receiver, Sender, ThreadSender

either_sender = pytest.mark.parametrize("kind", [Sender, ThreadSender])


@either_sender
def test_what_a_full_pipe_does_not_take_arrives_later_and_in_order(kind):
    inbox, outbox = os.pipe()
    sender = kind(outbox)
    sent = [protocol.Begin(n, 1.5, None, "é\0\ud800" * 9000) for n in range(20)]
    sent.append(protocol.SetGuard(fraction=0.9))
    for message in sent:
        sender.send(message)
    assert [message for _, message in zip(sent, Receiver(inbox), strict=False)] == sent
    sender.close()
    os.close(inbox)


@either_sender
def test_a_reader_that_never_reads_is_given_up(kind):
    inbox, outbox = os.pipe()
    sender = kind(outbox)
    for _ in range(5):
        sender.send(bytes(2**20))
    assert sender.broken
    sender.close()
    os.close(inbox)


def test_a_message_that_comes_a_byte_at_a_time():
    inbox, outbox = os.pipe()
    os.set_blocking(inbox, False)
    receiver, body, received = Receiver(inbox), pickle.dumps(protocol.End(3, 2.0)), []
    for byte in len(body).to_bytes(4, "big") + body:
        assert received == []
        os.write(outbox, bytes([byte]))
        received += receiver
    assert received == [protocol.End(3, 2.0)]
    os.close(inbox)
    os.close(outbox)
