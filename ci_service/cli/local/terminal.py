"""The person's terminal, from inside the event loop."""

import asyncio
import os
import signal
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress


async def read_line() -> str:
    """Empty at the end of the input. The thread is a daemon, so that a question does not hold up Ctrl-C."""
    loop = asyncio.get_running_loop()
    line: asyncio.Future[bytes] = loop.create_future()

    def read() -> None:
        data = b""
        with suppress(OSError):
            while not data.endswith(b"\n") and (byte := os.read(0, 1)):
                data += byte
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(lambda: None if line.done() else line.set_result(data))

    threading.Thread(target=read, daemon=True).start()
    return (await line).decode(errors="replace")


@contextmanager
def stand_in() -> Iterator[int]:
    """A terminal that is joined to the real one. Sandboxed code could keep hold of that, and read what comes later."""
    loop, (ours, theirs) = asyncio.get_running_loop(), os.openpty()

    def resize() -> None:
        termios.tcsetwinsize(ours, termios.tcgetwinsize(0))

    def show() -> bool:
        with suppress(OSError):
            sys.stdout.buffer.write(os.read(ours, 65536))
            sys.stdout.buffer.flush()
            return True
        return False

    def type_in() -> None:
        with suppress(OSError):  # As on a real terminal, keys are lost once nobody reads them.
            os.write(ours, os.read(0, 1024))

    with ExitStack() as stack:
        for descriptor in (ours, theirs):
            stack.callback(os.close, descriptor)
        stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
        os.set_blocking(ours, False)
        tty.setraw(0, termios.TCSADRAIN)
        resize()
        loop.add_signal_handler(signal.SIGWINCH, resize)
        for descriptor, on_data in ((0, type_in), (ours, show)):
            loop.add_reader(descriptor, on_data)
            stack.callback(loop.remove_reader, descriptor)
        yield theirs
        while show():
            pass
