"""Attacks that train as honest nodes do, on labels that they have changed."""

from monna import Index, SettingError, attack


@attack(poisons=True, pure=True)
def label_flip(
    classes: int, *, source: Index | None = None, target: Index | None = None, mapping: dict[Index, Index] | None = None
) -> list[int]:
    """Trains as an honest node does, on its own shard with changed labels.

    From Tolpegin et al. (2020). With C classes and no options, the label y becomes C - 1 - y. Among peers an attacker
    steps from the honest mean, with its own momentum. ByzFL instead sends the mean of the honest clients' flipped
    gradients.

    Args:
        source: The only label that is changed.
        target: What `source` becomes.
        mapping: In place of those two, the new label for each label that is changed.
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
