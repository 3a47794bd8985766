import subprocess
import sys
from pathlib import Path

from tests.support.services import TOKEN, clean_env

EXAMPLES = Path(__file__).parents[2] / "examples"


def printed_by(name, **env):
    return subprocess.check_output([sys.executable, EXAMPLES / name], env=clean_env(**env), text=True).splitlines()


def test_a_platform_embeds_the_engine():
    assert printed_by("embedding.py") == [
        "bakery to guest@example.com: Fresh bread awaits.",
        "bakery to guest@example.com: Your plan is monthly.",
        "bakery onboarded",
        "cinema to guest@example.com: Take a seat.",
        "cinema to guest@example.com: Your plan is monthly.",
        "cinema onboarded",
    ]


def test_an_agents_plan_is_carried_out(service):
    lines = printed_by("agent_plan.py", DYNWF_URL=f"http://127.0.0.1:{service.port}", DYNWF_TOKEN=TOKEN)
    assert "review: waiting" in lines and lines[-2:] == ["publish: complete", "2 documents, 8 words"]
