from system.surface import ROOT, error_codes, recorded, surface


def test_nothing_public_is_removed_or_renamed():
    assert recorded() - surface() == set()


def test_all_that_is_public_is_recorded():
    assert surface() - recorded() == set(), "surface.py says how to record these"


def test_the_manual_explains_every_error_code():
    manual = "".join((ROOT / "docs" / name).read_text() for name in ("api.md", "selis.md"))
    of_commands_alone = {"conflict", "invalid_setting", "rolled_back", "vault_in_use"}
    assert {code for code in error_codes() if f"`{code}`" not in manual} == of_commands_alone
