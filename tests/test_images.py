"""Users' folders, tables and image files."""

import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from conftest import COLOURS, data_from, picture, write_classes
from trimlab.data.images import as_input, open_image
from trimlab.data.pictures import SPLITS
from trimlab.data.splits import deal
from trimlab.errors import TrimlabError
from trimlab.networks import zoo

ROOT = Path("photos")


def folder(**settings):
    return data_from(source="folder", root=ROOT, **settings)


def where(data):
    """Each file's split and class."""
    return {
        Path(data.cache.pictures.name(index)): (name, data.classes[label])
        for name in SPLITS
        for index, label in zip(
            getattr(data, name).indices, getattr(data, name).labels, strict=True
        )
    }


def test_splits_are_stratified_and_stay_when_images_are_added():
    write_classes(ROOT, 40)
    before = where(folder())
    sizes = {"train": 28, "val": 6, "test": 6}
    assert Counter(before.values()) == {(s, c): n for s, n in sizes.items() for c in COLOURS}
    write_classes(ROOT, 20, first=40)
    after = where(folder())
    assert before.items() <= after.items()
    assert Counter(after.values())["val", "red"] == 9


@given(st.lists(st.integers(1, 60), min_size=2, max_size=2), st.integers(3, 60))
def test_dealing_never_moves_an_image_and_serves_every_split(added, first):
    shares, pool, dealt = {"train": 0.7, "val": 0.15, "test": 0.15}, {}, {}
    for count in (first, *added):
        pool |= {str(hash((len(pool), number))): "cat" for number in range(count)}
        earlier, dealt = dealt, deal(pool, shares, dealt)
        assert earlier.items() <= dealt.items()
        assert set(dealt.values()) == set(shares)
        assert abs(Counter(dealt.values())["val"] - 0.15 * len(pool)) <= 1


def test_copies_stay_on_one_side_whatever_their_format():
    write_classes(ROOT, 20)
    for path in list(ROOT.glob("*/*.png")):
        Image.open(path).save(path.with_suffix(".bmp"))
    placed = where(folder())
    assert len(placed) == 120
    assert all(placed[path] == placed[path.with_suffix(".bmp")] for path in placed)


def test_own_splits_in_any_case_keep_their_labels_and_report_copies(capsys):
    write_classes(ROOT / "Train")
    write_classes(ROOT / "VALID", 3, first=11, classes={"red": COLOURS["red"]})
    placed = where(folder())
    assert all(label == path.parent.name for path, (_, label) in placed.items())
    assert {p.parts[1] for p, (split, _) in placed.items() if split == "val"} == {"VALID"}
    assert placed[ROOT / "Train/red/11.png"][0] == "train"
    assert "photos/Train/red/11.png = photos/VALID/red/11.png" in capsys.readouterr().out


def test_a_class_may_be_called_train():
    write_classes(ROOT, classes={"train": COLOURS["red"], "car": COLOURS["blue"]})
    assert folder().classes == ("car", "train")


def test_clutter_is_neither_class_nor_image():
    clean = data_from(source="folder", root=write_classes(Path("clean")))
    write_classes(ROOT)
    for name in (
        ".ipynb_checkpoints/a.png",
        "__MACOSX/red/._1.png",
        "red/.ipynb_checkpoints/b.png",
    ):
        (ROOT / name).parent.mkdir(parents=True)
        picture((0, 0, 0), 0).save(ROOT / name)
    for name in (".DS_Store", "red/.DS_Store", "red/._1.png", "red/Thumbs.db", "red/notes.txt"):
        (ROOT / name).write_text("clutter")
    assert folder().fingerprint == clean.fingerprint


def test_unreadable_files_are_all_named_and_skipped_only_on_request():
    clean = data_from(source="folder", root=write_classes(ROOT))
    (ROOT / "red/empty.jpg").touch()
    (ROOT / "green/phone.HEIC").write_text("not for Pillow")
    (ROOT / "blue/cut.png").write_bytes((ROOT / "blue/0.png").read_bytes()[:300])
    with pytest.raises(
        TrimlabError, match=r"(?s)cut\.png.*phone\.HEIC.*empty\.jpg.*skip_unreadable"
    ):
        folder()
    assert folder(skip_unreadable=True).fingerprint == clean.fingerprint


def test_the_cache_is_reused_and_notices_a_file_replaced_in_place(monkeypatch):
    write_classes(ROOT)
    path = ROOT / "red/extra.bmp"
    picture(COLOURS["red"], 1).save(path)
    before, stamp = folder(), path.stat()
    with monkeypatch.context() as patch:
        patch.setattr(Image, "open", None)
        assert folder().fingerprint == before.fingerprint
    picture(COLOURS["red"], 2).save(path)
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert folder().fingerprint != before.fingerprint
    assert len(list(Path("artifacts/images").glob("*/pixels-*"))) == 1


def test_every_ordinary_encoding_shows_the_same_picture():
    colours = np.random.default_rng(0).integers(0, 4, (10, 6, 3), dtype=np.uint8) * 85
    image, grey = Image.fromarray(colours), colours[..., 0]
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90, expand=True).save("turned.png", exif=exif)
    image.convert("CMYK").save("cmyk.tiff")
    image.quantize(256).save("palette.gif")
    image.convert("RGBA").save("opaque.png")
    for name in ("turned.png", "cmyk.tiff", "palette.gif", "opaque.png"):
        np.testing.assert_array_equal(open_image(Path(name)).convert("RGB"), colours)
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.png")
    np.testing.assert_array_equal(open_image(Path("deep.png")), grey)
    Image.new("LA", (4, 4), (0, 0)).save("clear.png")
    assert open_image(Path("clear.png")).convert("L").getextrema() == (255, 255)


@pytest.mark.parametrize(
    "name", ["resnet18.a1_in1k", "vit_tiny_patch16_224", "mobilenetv3_small_100"]
)
@given(width=st.integers(100, 500), height=st.integers(100, 500))
def test_preprocessing_is_timms_to_the_pixel(name, width, height):
    config = timm.data.resolve_data_config(pretrained_cfg=zoo.timm_config(name))
    theirs = timm.data.create_transform(**config | {"mean": (0, 0, 0), "std": (1, 1, 1)})
    image = picture((128, 128, 128), 0, (width, height))
    ours = as_input(zoo.habits("timm", name).preprocess(image)[None])[0]
    torch.testing.assert_close(torch.from_numpy(ours), theirs(image))


def table(text, encoding="utf-8", **settings):
    (ROOT / "labels.csv").write_bytes(text.encode(encoding))
    return data_from(source="csv", root=ROOT / "labels.csv", **settings)


@pytest.mark.parametrize(
    ("header", "line", "encoding"),
    [
        ("path,label\n", "{0}/{1},{0}\n", "utf-8"),
        ("", "{0}/{1},{0}\n", "utf-8"),
        ("Path,Label\r\n", "{0}\\{1},{0}\r\n", "utf-8-sig"),
        ("sep=;\nDatei;Klasse\n", "{0}/{1};{0};;\n", "utf-8"),
        ("class\tfile\n", "{0}\t./{0}/{1}\n\n", "utf-8"),
        ('"path","label"\r', '"{0}/{1}", "{0}" \r', "utf-8"),
        ("My photos,,\n,,\nid,File name,Label\n", "7,{0}/{1},{0}\n,,\n", "utf-8"),
        ("label;score;path\n", "{0};0,93;{0}/{1}\n", "utf-8"),
        (",image,colour\n", "0,{0}/{1},{0}\n", "utf-8"),
    ],
)
def test_a_table_as_people_save_it_is_the_same_data_as_the_folder(header, line, encoding):
    expected = data_from(source="folder", root=write_classes(ROOT)).fingerprint
    lines = [line.format(path.parent.name, path.name) for path in ROOT.glob("*/*.png")]
    assert table(header + "".join(lines), encoding).fingerprint == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,a,b\nred/0.png,x,y\n", "data.label_column"),
        ("path,label\nred/0.png,red\nred/1.png,\n", "line 3: the label is empty"),
        ("path,label\nred/0.png,\nred/1.png,red\n", "line 2: the label is empty"),
        ("path,label\nred/0.pgn,blue\nred/1.png,red\n", "0.pgn"),
        ("path,label\nred/0.png,red\nred/1.png,Red\n", "'Red' and 'red'"),
        ("path,label\nred/0.png,red\nred/0.png,blue\n", "both 'red' and 'blue'"),
        ("path,label\nred/0.png,red, dark\n", "more cells than the header"),
        ("path,label,split\nred/0.png,red,holdout\n", "'holdout' is not train"),
        ("path,label\nred/0.png,red\nred/lost.png,blue\n", "lost.png"),
        ("path,label\nred/0.png,rôt\n", "CSV UTF-8"),
        ("path,label\n", "no row with an image path"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(text, message):
    write_classes(ROOT, 2)
    with pytest.raises(TrimlabError, match=message):
        table(text, "cp1252")


def test_a_tables_own_splits_are_kept():
    write_classes(ROOT, 3)
    splits = ["Train", "validation", "test"]
    lines = [f"{c}/{n}.png,{c},{split},x\n" for c in COLOURS for n, split in enumerate(splits)]
    placed = where(table("path,hue,split,note\n" + "".join(lines), label_column="Hue"))
    assert [placed[ROOT / f"red/{n}.png"] for n in range(3)] == [(s, "red") for s in SPLITS]


def test_too_few_classes_or_images_are_refused():
    write_classes(ROOT, 1)
    with pytest.raises(TrimlabError, match="Too few images"):
        folder()
    for name in ("red", "green"):
        shutil.rmtree(ROOT / name)
    with pytest.raises(TrimlabError, match="one class"):
        folder()


def test_damaged_pixels_are_decoded_again_and_a_newer_cache_stays(capsys):
    write_classes(ROOT)
    first = folder()
    expected = first.training_pixels().copy()
    newer = first.cache.root / "pixels-2-abc/survey.json"
    newer.parent.mkdir()
    newer.touch()
    (pixels,) = first.cache.folder.glob("*/pixels")
    pixels.write_bytes(bytes(pixels.stat().st_size))
    np.testing.assert_array_equal(folder().training_pixels(), expected)
    assert "is damaged" in capsys.readouterr().out
    assert newer.exists()


def test_input_past_the_limits_is_refused():
    with pytest.raises(TrimlabError, match="50,001 classes"):
        write_classes(ROOT, 3)
        table("".join(f"{number}.png,{number}\n" for number in range(50_001)))
    with pytest.raises(TrimlabError, match=r"data\.size=1025"):
        folder(size=1025)
    Image.new("RGB", (1, 20_000)).save(ROOT / "red/thin.png")
    with pytest.raises(TrimlabError, match=r"thin\.png: it is too long and thin"):
        folder(size=224)
