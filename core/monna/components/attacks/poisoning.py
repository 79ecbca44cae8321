"""Attacks that train as honest nodes do, on labels that they have changed."""

from monna import Index, SettingError, attack


@attack(poisons=True)
def label_flip(
    classes: int, *, source: Index | None = None, target: Index | None = None, mapping: dict[Index, Index] | None = None
) -> list[int]:
    """Trains with y turned into C - 1 - y; or only `source` into `target`; or by a `mapping`.

    Tolpegin et al. (2020).
    """
    if (source is None) != (target is None):
        raise SettingError("attack.source" if source is None else "attack.target", "source and target go together.")
    if source is not None and target is not None:
        if mapping is not None:
            raise SettingError("attack.mapping", "give either a mapping, or source and target.")
        if source == target:
            raise SettingError("attack.target", f"{target} is also the source, so no label would change.")
        mapping = {source: target}
    if mapping is None:
        return list(reversed(range(classes)))
    for label in (*mapping, *mapping.values()):
        if label >= classes:
            option = "mapping" if source is None else "source" if label == source else "target"
            raise SettingError(f"attack.{option}", f"the data has no label {label}; its labels are 0 to {classes - 1}.")
    return [mapping.get(label, label) for label in range(classes)]
