"""Scripts written for the release run unchanged, and get what they got."""

import pytest

from tests.released.outcome import differences, recorded, script_results


@pytest.mark.parametrize("name", recorded("scripts"))
def test_a_script_gets_what_it_got(name):
    assert differences(script_results(name), recorded("scripts")[name]) == []
