from xml.etree import ElementTree

import pytest


@pytest.mark.full
def test_the_servers_bug_is_real_and_is_found_cured_and_gated(follow, tmp_path):
    buggy, found, cured, green, red = follow("server")
    assert int(buggy.split()[0].replace(",", "")) > 0
    assert "changed backend.truncation" in found
    assert "changes backend.truncation" in (tmp_path / "server/report.html").read_text(encoding="utf-8")
    assert cured.startswith("0 of 4,000")
    assert "\nPASSED: " in green
    assert "gate.speed" in green
    assert "FAIL race.truncation" in red
    failure = ElementTree.parse(tmp_path / "server/junit.xml").find(".//*[@name='race.truncation']/failure")
    assert "make_thread_safe" in failure.text
