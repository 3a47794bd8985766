"""When a schedule fires."""

from datetime import datetime
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError


class Cron(NamedTuple):
    expression: str
    timezone: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Five fields, and perhaps a time zone. Raises `ValueError`."""
        words = text.split()
        if len(words) not in (5, 6):
            raise ValueError("it takes minute, hour, day, month and weekday, and perhaps a time zone")
        cron = cls(" ".join(words[:5]), words[5] if len(words) == 6 else "UTC")
        try:
            cron.after(0)
        except CronSimError as error:
            raise ValueError(f"{str(error).lower()} in {cron.expression!r}") from None
        except (LookupError, OSError, ValueError):
            raise ValueError(f"{cron.timezone!r} is not a time zone, such as 'Europe/Berlin'") from None
        return cron

    def after(self, time: float) -> float:
        for moment in CronSim(self.expression, datetime.fromtimestamp(time, ZoneInfo(self.timezone))):
            if moment.timestamp() > time:  # Within an hour that repeats, the first may lie in its first pass.
                return moment.timestamp()
        raise CronSimError("no date fits")
