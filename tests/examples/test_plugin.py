from importlib.metadata import entry_points


def test_the_plugin_installs_catches_its_broken_subject_and_passes_its_sound_one(follow):
    before = entry_points(group="tokstress.scenarios").names
    _, listed, broken, sound = follow("plugin")
    assert "Texts that differ only in case" in listed
    assert "FAIL cache.lookalikes   wrong-result" in broken
    assert "changed TidiedKeys.cache" in broken
    assert "PASSED: 1 pass" in sound
    assert entry_points(group="tokstress.scenarios").names == before
