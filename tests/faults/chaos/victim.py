"""The real service on one port, life after life, and what ends each life."""

import random
import secrets
import socket
from collections import Counter
from functools import partial
from multiprocessing.connection import wait

from tests.faults.chaos.points import prepare
from tests.support.forking import ForkedCommand
from tests.support.services import Forked

AT_RANDOM = "at random"
_ARMED_AT_ONCE, _SHARE_ARMED = 6, 0.7


class Victim(Forked):
    def __init__(self, folder, github, **env):
        super().__init__(folder, **env)
        self.github, self.log, self._record = github, folder / "service.log", folder / "crash-point"
        self.mark = 2**40 + secrets.randbits(40)
        self.kills = Counter()
        # Bound but not listening, so that nothing else gets the port between two lives.
        self._port = socket.socket()
        self._port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._port.bind(("127.0.0.1", 0))
        self.http.base_url = f"http://127.0.0.1:{self._port.getsockname()[1]}"

    def __exit__(self, *exception):
        with self._port:
            super().__exit__(*exception)

    def start(self, armed=None, hour=None):
        """Returns once it listens, or has died on the way."""
        self._record.write_text("")
        before = partial(prepare, self.log, self.mark, armed or {}, self._record, hour)
        self.process = ForkedCommand(["serve", "--data", self.data, "--port", self.port], self.env, before=before)
        self.process.stdout.readline()

    def kill_repeatedly(self, seed, count, points, work):
        """Spreads the kills evenly over the work. A crash point brings one forward.

        While a job is slow there are none: it may only need a longer life, and if it hangs a restart would hide that.
        """
        chance = random.Random(f"kills {seed}")
        for number in range(1, count + 1):
            if work.problems:
                break
            neglected = sorted(chance.sample(points, len(points)), key=self.kills.__getitem__)[:_ARMED_AT_ONCE]
            armed = {name: chance.choice([0, 0, 1, 2]) if self.kills[name] else 0 for name in neglected}
            delay = chance.uniform(0, 0.5)
            self.start(armed if chance.random() < _SHARE_ARMED and not work.is_slow() else {})
            while (work.progress() < number / (count + 1) or work.is_slow()) and not self._dies_within(0.02):
                pass
            by_itself = self._dies_within(delay)
            self.crash()
            point = self._record.read_text().partition("\n")[0]
            assert point or not by_itself, f"the service died by itself:\n{self.log.read_text()[-3000:]}"
            self.kills[point or AT_RANDOM] += 1
        self.start()

    def _dies_within(self, seconds):
        return bool(wait([self.process.stdout], seconds))
