from support.manual import manual
from system.surface import error_codes, recorded, surface


def test_nothing_public_is_removed_or_renamed():
    assert recorded() - surface() == set()


def test_all_that_is_public_is_recorded():
    assert surface() - recorded() == set(), "surface.py says how to record these"


def test_the_manual_explains_every_error_code():
    pages = manual("api") + manual("selis")
    of_commands_alone = {"conflict", "invalid_setting", "rolled_back", "vault_in_use"}
    assert {code for code in error_codes() if f"`{code}`" not in pages} == of_commands_alone
