import json

import pytest

import golden
from fslbench.methods import augmentation

CASES, STORED = golden.cases(), json.loads(golden.FILE.read_text())


@pytest.mark.parametrize("name", CASES)
def test_the_numbers_are_the_stored_ones(name):
    function, classes = CASES[name]
    if missing := [each.missing() for each in classes if getattr(each, "missing", bool)()]:
        pytest.skip(missing[0])
    assert name in STORED, "Store this new case with `python tests/golden.py`."
    assert golden.keys(classes) == STORED[name]["keys"], (
        "The source or the version changed. Store that with `python tests/golden.py`."
    )
    assert golden.agree(name, function(), STORED[name]["values"]), (
        "The core changed a number, and caches would go on serving the old one. Raise "
        "PROTOCOL_VERSION in fslbench/support/fingerprint.py, then run `python tests/golden.py`."
    )


def test_a_change_to_the_core_cannot_be_stored_until_the_version_is_raised(monkeypatch):
    name, resample = "core: augmentation", augmentation._resample
    monkeypatch.setattr(golden, "cases", lambda: {name: CASES[name]})
    monkeypatch.setattr(
        augmentation, "_resample", lambda x, warp, mode: resample(x, 0.99 * warp, mode)
    )
    with pytest.raises(SystemExit, match="Raise PROTOCOL_VERSION"):
        golden.renewed(STORED)
    monkeypatch.setattr(golden, "PROTOCOL_VERSION", golden.PROTOCOL_VERSION + 1)
    assert golden.renewed(STORED)[name]["values"] != STORED[name]["values"]
