"""A log's windows and its search, however its bytes were split."""

import random

from ci_service.engine import log_lines
from ci_service.engine.feed import Item
from ci_service.engine.tables import Entry


def test_any_window_of_a_growing_log_is_its_lines(service, monkeypatch):
    monkeypatch.setattr(log_lines, "_SCAN_BYTES", 40)
    run, engine, rng = service.run("pass"), service.parts.engine, random.Random(1)
    run.output()

    def append(step, chunks):
        items = [Item(Entry.LOG, step, chunk) for chunk in chunks]
        service.call(lambda: engine.database.write(lambda tx: engine.feed.append(tx, run.id, items)))

    def get(what, **query):
        return service.http.get(f"/runs/{run.id}/{what}", params=query).raise_for_status().json()

    written = b""
    for _ in range(25):
        more = "".join(rng.choices(["\n", "\r\n", "Grö", "ße", "x"], k=rng.randint(1, 30))).encode()
        cuts = sorted(rng.choices(range(len(more)), k=4))
        append(1, [more[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)])
        lines = (written := written + more).decode().splitlines()
        start, limit = rng.randint(1, len(lines)), rng.randint(1, 20)
        window = {"start": start, "total": len(lines), "lines": lines[start - 1 :][:limit]}
        assert get("lines", step=1, start=start, limit=limit) == window
        assert get("lines", step=1, limit=limit)["lines"] == lines[-limit:]
        matches = [n for n, line in enumerate(lines, 1) if "Größe" in line and n >= start]
        assert get("matches", step=1, text="GRÖße", start=start) == matches

    append(2, [b"10%\r", b"100%\r", b"\n", b"y" * 5000, b"y" * 5000, b"y\n\x1b[1mbo\x1b[0mld\xff"])
    progress, long, last = get("lines", step=2)["lines"]
    assert (progress, last) == ("100%", "\x1b[1mbo\x1b[0mld\ufffd") and long.startswith("y" * 4096 + " … (cut")
    assert get("matches", step=2, text="bold") == [3]
    assert get("lines", step=3) == {"start": 1, "total": 0, "lines": []}
    assert service.http.get(f"/runs/{run.id}/lines", params={"step": "x"}).status_code == 422
