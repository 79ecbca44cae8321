"""The upgrade steps of CHANGELOG.md: settings with the defaults of the releases spelt out."""

OLD = {
    "alie": {"z": "search", "aim": "distance"},
    "foe": {"aim": "distance"},
    "coordinate": {"aim": "distance"},
    "centered_clipping": {"radius": 100},
    "clipping": {"radius": 2},
    "monna": {"reach": "all"},
    "learn": {"reach": "all"},
    "fedbuff": {"attacker_seats": "in_turn"},
}


def spelt_out(settings):
    spelt = {"protocol": "monna"} | settings
    for key in spelt.keys() & {"protocol", "attack", "aggregator"}:
        spelt[key] = _component(spelt[key])
    if "pre_aggregators" in spelt:
        spelt["pre_aggregators"] = [_component(step) for step in spelt["pre_aggregators"]]
    return spelt


def _component(written):
    options = written if isinstance(written, dict) else {"name": written}
    return OLD.get(options["name"], {}) | options
