"""Plays the transcripts in scripts/. A line is a command and, after `->`, what it must give.

A line without an arrow must be neither refused nor lose a lease. A delivered record is shown as
offset:payload#attempts. The defaults are a lease of 30 s, 5 attempts, and no retention.
A script runs under each version of the rules, unless it is listed in `RULES_OF`.
"""

from pathlib import Path

import pytest

from tests.broker.job_stage import JobStage

SCRIPTS = sorted(Path(__file__).with_name("scripts").glob("*.txt"))
RULES_OF = {
    "activation": [1],
    "delays_aside": [2],
    "delays_reserved": [2],
    "ready_age": [2],
    "skip_suspects": [1],
    "old_ids": [1],
    **{name: [2] for name in ("limits", "key_limits", "fair", "priorities", "expiry", "unique")},
    **{name: [2] for name in ("cancel", "seek", "hand_on", "results", "schedules", "inspecting")},
}


@pytest.mark.parametrize("restarting", [False, True], ids=["straight", "restarting"])
@pytest.mark.parametrize(
    ("script", "rules"),
    [(script, rules) for script in SCRIPTS for rules in RULES_OF.get(script.stem, [1, 2])],
    ids=lambda value: getattr(value, "stem", None),
)
def test_script(script, rules, restarting, tmp_path):
    stage = JobStage(tmp_path / "shard.db" if restarting else None)
    stage.rules(rules)
    for number, line in enumerate(script.read_text().splitlines(), 1):
        if not line or line.startswith("#"):
            continue
        command, arrow, expected = line.partition("->")
        result = stage.play(command) or "nothing"
        where = f"{script.name}:{number}: {line}"
        if arrow:
            assert result == expected.strip(), where
        else:
            assert not result.startswith(("refused", "lost")), where
        if restarting:
            stage.restart()
    stage.shard.close()
