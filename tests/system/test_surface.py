from system.surface import recorded, surface


def test_nothing_public_is_removed_or_renamed():
    assert recorded() - surface() == set()


def test_all_that_is_public_is_recorded():
    assert surface() - recorded() == set(), "surface.py says how to record these"
