import time


def wait_for(condition, what="the condition", seconds=30):
    deadline, pause = time.monotonic() + seconds, 0.005
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(pause)
        pause = min(pause * 1.3, 0.04)
    return result
