"""Make the splits that a data set lacks: stratified, stable, and with no image on two sides."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from trimlab import records
from trimlab.errors import DamagedError, TrimlabError

HELD_OUT_SHARE = 0.15
# More held-out images than this narrow the intervals little, and are missed in training.
MOST_HELD_OUT = 5000


@dataclass(frozen=True)
class _Ledger:
    splits: dict[str, str]


def complete_splits(
    digests: Sequence[bytes],
    labels: Sequence[str],
    given: Sequence[str],
    ledger: Path,
    *,
    trained_on_train: bool,
) -> list[str]:
    """The split of each image. `ledger` remembers earlier choices, so new images move no old one.

    `trained_on_train` says that the model has seen the training images, so that none of them
    can be held out.
    """
    splits = [split or "train" for split in given]
    if "train" not in splits:
        raise TrimlabError("The data has no train split. Add one, or leave the images unsplit.")
    missing = [split for split in ("val", "test") if split not in splits]
    if not missing:
        return splits
    source: str
    if trained_on_train:
        source = next(split for split in ("val", "test") if split in splits)
        shares = {"val": 0.5, "test": 0.5}
    else:
        source = "train"
        share = min(HELD_OUT_SHARE, MOST_HELD_OUT / splits.count("train"))
        shares = {"train": 1 - share * len(missing), **dict.fromkeys(missing, share)}

    # A copy of an image that lies in another of the user's splits must not enter a new one.
    elsewhere = {key for key, split in zip(digests, splits, strict=True) if split != source}
    pool = {
        key.hex(): label
        for key, label, split in sorted(zip(digests, labels, splits, strict=True))
        if split == source and key not in elsewhere
    }
    ledger = ledger.with_name(f"{ledger.name}-{'-'.join(shares)}.json")
    remembered = _read(ledger)
    dealt = deal(pool, shares, remembered)
    if not dealt.items() <= remembered.items():
        records.write(ledger, _Ledger({**remembered, **dealt}))
    return [
        dealt.get(key.hex(), source) if split == source else split
        for key, split in zip(digests, splits, strict=True)
    ]


def deal(
    pool: Mapping[str, str], shares: Mapping[str, float], remembered: Mapping[str, str]
) -> dict[str, str]:
    """Fill each class's shares with its new images, in the order of their hashes.

    That order also keeps the splits nearly the same where the ledger is not at hand.
    """
    members = defaultdict(list)
    for key in sorted(pool):
        members[pool[key]].append(key)
    dealt = {key: remembered[key] for key in pool if key in remembered}
    first, *held_out = shares
    for keys in members.values():
        counts = Counter(dealt[key] for key in keys if key in dealt)
        new = [key for key in keys if key not in dealt]
        least = 1 if len(keys) >= len(shares) else 0
        places = [
            split
            for split in held_out
            for _ in range(max(round(shares[split] * len(keys)), least) - counts[split])
        ]
        dealt.update(zip(new, places + [first] * len(new), strict=False))
    return dealt


def _read(ledger: Path) -> dict[str, str]:
    if not ledger.exists():
        return {}
    try:
        return records.read(ledger, _Ledger).splits
    except DamagedError:
        # Made again unasked, it could move images that a model was trained on into the test set.
        raise DamagedError(
            f"{ledger}, which remembers each image's split, is damaged. Restore it, or move it "
            "away to split the images afresh."
        ) from None
