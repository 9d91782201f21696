"""The report in every format, from made-up records. The web page is driven in Chromium."""

import csv
import hashlib
import shlex
import shutil
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

from trimlab.accuracy import accuracy, paired_change
from trimlab.errors import TrimlabError
from trimlab.measure.scoring import PREDICTION
from trimlab.records import Budget, Control, Epoch, Latency, Log, Model, Search, Sitting, Study
from trimlab.report import side_by_side, terminal, verdicts
from trimlab.report.answer import answer
from trimlab.report.command import hydra_value, remake_command
from trimlab.report.comparison import Comparison
from trimlab.report.damage import calibration_error
from trimlab.report.document import write_up
from trimlab.report.folder import DRAWN, ReportFolder
from trimlab.report.pages import model_card, render
from trimlab.report.plots import number_places
from trimlab.report.results import assemble
from trimlab.report.sweeps import sweeps

HOSTILE = ["<b>", "=1+1", "a|b", "50%_x", "</script><i>", '"$x^{$']
MACHINE = {"cpu": "A CPU", "features": [], "runtime": "A runtime", "batch_size": 1, "threads": 1}


class Draft:
    """A study in the making. A model errs on the hardest images, so its figures are exact."""

    def __init__(self, images=2000, classes=("cat", "dog", "fox", "owl"), seeds=(0,), **machine):
        data = {"name": classes[0], "fingerprint": "f", "train": 9, "val": images, "test": images}
        self.study = Study("id", "name", data, list(classes), ["data.root=my photos"])
        self.sitting = Sitting("sitting", "2027-01-01", MACHINE | machine, {})
        self.labels = np.arange(images) % len(classes)
        self.predictions = {"labels/val": self.labels, "labels/test": self.labels}
        self.models, self.random = [], np.random.default_rng(0)
        self.hardness = self.random.normal(size=images)
        for seed in seeds:
            self.add("baseline", 0.9, ms=10, mb=4, seed=seed)

    def add(self, name, val, test=None, *, ms=5, mb=1, seed=0, steps=None, noise=0.0):
        suffix = f"-seed{seed}" if seed else ""
        if steps is None:
            steps = {p.partition("-")[0]: {} for p in name.split("+") if p != "baseline"}
        scores = {}
        for split, share in (("val", val), ("test", test or val)):
            ranks = (self.hardness + self.random.normal(0, noise, len(self.labels))).argsort()
            wrong = ranks.argsort() >= round(share * len(ranks))
            made = self.predictions[f"{name}{suffix}/{split}"] = np.zeros(len(ranks), PREDICTION)
            made["label"] = (self.labels + wrong) % len(self.study.classes)
            made["confidence"], made["rank_of_truth"] = 0.9, wrong * (4 + ranks % 2)
            for metric in ("accuracy", "balanced_accuracy"):
                scores[f"{split}_{metric}"] = accuracy(made["label"], self.labels, metric)
        parent = name.rpartition("+")[0] or "baseline"
        encoded = "int8" in steps
        curve = [Epoch(1, val - 0.2 / epoch**2, 1, 0) for epoch in range(1, 9)]
        kept = [{"layer": f"conv{n}", "before": 32 * n, "after": 8 * n * n} for n in (1, 2, 3)]
        log = Log(curve=curve * (not encoded), tables={"Channels kept": kept * ("prune" in steps)})
        model = Model(
            name=name + suffix, key=name + suffix, method="+".join(steps) or "baseline",
            parent=parent + suffix if steps else None, encoded=encoded, seed=seed, network="net",
            settings=[{"step": "baseline", "epochs": 6, "lr": 0.1}]
            + [{"step": step, **own} for step, own in steps.items()],
            input={"crop": 8, "resize": 8, "channels": 1, "squash": False, "interpolation": ""},
            constraint=None, params=1000, macs=int(1e5 * ms**1.3), size_bytes=int(mb * 1e6),
            packed_bytes=None, sha256=hashlib.sha256((name + suffix).encode()).hexdigest(),
            train_seconds=1, recipe=[{step: own} for step, own in steps.items()], **scores,
            log=log,
        )  # fmt: skip
        self.models.append(model)
        layers = {f"conv{n}": ms * n / 6 for n in (1, 2, 3)}
        self.sitting.latency[model.sha256] = Latency(
            ms, (0.98 * ms, 1.02 * ms), 1.1 * ms, [], 2000 / ms, 12, 20 * mb, layers
        )
        return self

    def compare(self, *, failed=None, controls=(), searches=(), **budget):
        results = assemble(
            self.study, self.models, self.sitting, self.predictions, Budget(**budget),
            skipped={}, failed=failed or {}, controls=list(controls), searches=list(searches),
        )  # fmt: skip
        return Comparison(results, self.predictions)


def write(comparison, folder):
    ReportFolder(folder).write(comparison.results, comparison.predictions, {})
    return folder


def as_page(comparison, template="report.md"):
    return render(template, document=write_up(comparison))


def full_study(classes=HOSTILE, ratios=(0.25, 0.5, 0.75), images=2000):
    """Three seeds, a sweep, controls, a search, a failure and a device."""
    draft = Draft(images, classes, seeds=(0, 1, 2), device="<u>pi", throughput_batch=32)
    controls, searches = [], []
    for seed in range(3):
        suffix, luck = f"-seed{seed}" * bool(seed), (0, 0.002, -0.002)[seed]
        for ratio in ratios:
            val, left = 0.9 + luck - 0.06 * ratio**3, 1 - ratio
            steps, own = {"prune": {"ratio": ratio}}, {"seed": seed, "noise": 0.1}
            draft.add(f"prune-{ratio}", val, ms=10 * left, mb=4 * left**2, steps=steps, **own)
            steps = {**steps, "int8": {}}
            draft.add(f"prune-{ratio}+int8", val, ms=6 * left, mb=left**2, steps=steps, **own)
        draft.add("distill", 0.87, ms=0.9, mb=0.3, seed=seed, noise=0.2)
        draft.add("mobilenet", 0.872, ms=1.4, mb=0.2, seed=seed, noise=0.2)
        draft.add("distill-alone", 0.84, ms=0.9, mb=0.3, seed=seed, noise=0.2)
        draft.add(f"tailor-{seed}", 0.88, ms=2 + seed / 4, mb=0.5, seed=seed, noise=0.2)
        what = "the same student without a teacher"
        controls.append(Control(f"distill{suffix}", f"distill-alone{suffix}", what))
        searches.append(Search(seed, 5, 200, 12, [f"tailor-{seed}{suffix}"]))
    for number, name in enumerate(classes[:4] if classes is HOSTILE else ()):
        draft.add(name, 0.86, ms=11 + number, steps={"own": {"word": name}})
    return draft.compare(controls=controls, searches=searches, failed={"lowrank": "<b>diverged"})


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    return write(full_study(), tmp_path_factory.mktemp("full"))


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("needs Chromium, which .ci/run installs")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser, full):
    with browser.new_context(offline=True, viewport={"width": 1280, "height": 900}) as context:
        page, complaints, requests = context.new_page(), [], []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto((full / "report.html").as_uri())
        yield page
        assert (complaints, requests) == ([], [page.url])


def test_the_page_names_the_file_that_export_hands_over(page, full, cli):
    named = page.inner_text("#file")
    assert named == "models/prune-0.5+int8-seed1.onnx"
    folder = shutil.copytree(full, Path("report"))
    (folder / "models").mkdir()
    for row in ReportFolder(folder).results().models:
        (folder / row.onnx).write_text(row.name)
    assert cli("export", "paths.report=report", "to=shipped").status == 0
    (shipped,) = Path("shipped").glob("*.onnx")
    assert shipped.read_bytes() == (folder / named).read_bytes()
    assert page.inner_text("#command") in shipped.with_suffix(".md").read_text()


def test_columns_sort_by_value_with_empty_cells_last(page):
    table = page.locator("table.recipes").first
    names = table.locator("td:first-child")
    table.get_by_role("button", name="Size").click()
    assert names.first.inner_text() == "prune-0.75+int8"  # 62.5 kB, against 1.00 MB
    table.get_by_role("button", name="Size").click()
    assert names.first.inner_text() == "baseline"
    for first in ("prune-0.25", "prune-0.75"):
        table.get_by_role("button", name="ratio").click()
        assert names.first.inner_text().startswith(first)


def test_hovering_names_the_point_and_lights_its_row(page):
    page.locator('.point[data-name="<b>"] .mark').first.hover(force=True)
    page.locator('.point[data-name="<b>"] .mark').first.hover(force=True)  # scrolling hides it
    assert page.inner_text("#tip").startswith("<b>\n86.00% on test (-4.00")
    assert page.locator("tr.lit td").first.inner_text() == "<b>"
    page.mouse.move(1, 1)
    assert page.locator("#tip").is_hidden()


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_fits_and_no_labels_overlap(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.evaluate("new Promise(requestAnimationFrame)")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    boxes = page.eval_on_selector_all(
        ".label.placed, .tick", "all => all.map(text => text.getBoundingClientRect().toJSON())"
    )
    assert page.locator(".label.placed").count() >= 4
    assert not any(
        a["left"] < b["right"] and b["left"] < a["right"]
        and a["top"] < b["bottom"] and b["top"] < a["bottom"]
        for a, b in combinations(boxes, 2)
    )  # fmt: skip


def test_names_stay_text_in_every_format(page, full, capsys):
    markdown = MarkdownIt("commonmark").enable("table")
    results = ReportFolder(full).results()
    for html in (
        (full / "report.html").read_text(),
        markdown.render((full / "report.md").read_text()),
    ):
        page = page.context.new_page()
        page.set_content(html)
        cells = page.locator("td").all_text_contents()
        assert all(cells.count(name) >= 1 for name in HOSTILE)
        assert page.locator("i, u, td b, li b, p b").count() == 0
        assert "lowrank failed: <b>diverged." in page.locator("li").all_text_contents()
    page.set_content(markdown.render(model_card(results, results.row("best"))))
    assert ", ".join(HOSTILE) in page.inner_text("body")
    lines = {line["name"]: line for line in csv.DictReader((full / "results.csv").open())}
    assert {"<b>", "'=1+1", "a|b", "50%_x"} <= lines.keys()
    assert (lines["'=1+1"]["own.word"], lines["'=1+1"]["test_change"]) == ("'=1+1", "-0.04")
    terminal.show(results, full)
    out = capsys.readouterr().out
    assert all(f"\n {name} " in out for name in HOSTILE[:4])
    assert f"\nReport: {full}/report.md\n" in out


def test_seeds_fold_into_one_line_with_their_spread(full):
    lines = {line["name"]: line for line in csv.DictReader((full / "results.csv").open())}
    assert not any("-seed" in name for name in lines)
    assert [lines[name]["seeds"] for name in ("prune-0.5", "tailor-2")] == ["3", "1"]
    assert float(lines["prune-0.5"]["test_accuracy"]) == pytest.approx(0.8925)
    assert float(lines["prune-0.5"]["test_sd"]) == pytest.approx(0.002)
    assert "| prune-0.5 | 89.25% sd 0.20 |" in (full / "report.md").read_text()


def test_one_lucky_seed_does_not_win_and_the_shipped_file_meets_the_budget_itself():
    draft = Draft(seeds=(0, 1, 2))
    for seed, (lucky, steady) in enumerate([(0.87, 0.885), (0.905, 0.899), (0.87, 0.895)]):
        draft.add("lucky", lucky, 0.99, ms=1, seed=seed).add("steady", steady, ms=2, seed=seed)
    assert draft.compare().results.best == "steady-seed1"


def test_luck_among_finalists_counts_against_them():
    draft = Draft().add("plain", 0.895, ms=4)
    names = [f"tailor-{n}" for n in range(5)]
    for name in names:
        draft.add(name, 0.891, ms=1, noise=0.4)
    search = Search(0, 5, 100, 10, names)
    assert draft.compare().results.best in names
    assert draft.compare(searches=[search]).results.best == "plain"
    assert draft.compare(searches=[search], latency_ms=5).results.best == "plain"


@pytest.mark.parametrize(
    ("budget", "words"),
    [
        ({}, "Ship quick. It is the fastest model within 1 point of the baseline's validation"),
        (
            {},
            "5.00× faster and 4.00× smaller, and its accuracy on the test images changes by -0.50",
        ),
        ({}, "In latency it ties with twin"),
        ({"latency_ms": 6}, "Ship sharp. It is the most accurate model on validation images"),
        ({"accuracy_drop": 0}, "Keep baseline. No faster model is within 0 points"),
        ({"size_mb": 9}, "Keep baseline. No more accurate model is at most 9 MB"),
        ({"size_mb": 0.8, "latency_ms": 1.6}, "is 27.5% over the latency limit and is 25.0% over"),
        ({"accuracy_drop": 0.3, "latency_ms": 3}, "nearest is quick, which loses 0.20 points more"),
    ],
)
def test_the_answer_fits_the_budget(budget, words):
    draft = Draft().add("quick", 0.895, ms=2).add("twin", 0.892, ms=2.02, mb=2)
    assert words in str(answer(draft.add("sharp", 0.899, mb=3).compare(**budget)))


def test_every_format_says_when_nothing_meets_the_budget(capsys):
    comparison = Draft().add("quick", 0.895, ms=2).compare(latency_ms=1)
    terminal.show(comparison.results, folder := write(comparison, Path("report")))
    pages = [(folder / name).read_text() for name in ("report.md", "report.html", "results.csv")]
    for text in (*pages, capsys.readouterr().out):
        assert "No model meets the budget" in text
        assert "The nearest is quick, which is 104.0% over the latency limit" in text


@pytest.mark.parametrize(("images", "too_small"), [(100, True), (5000, False)])
def test_a_test_set_that_is_too_small_is_said_to_be(images, too_small):
    comparison = Draft(images).add("quick", 0.9, noise=0.2).compare()
    assert ("too small to tell" in str(answer(comparison))) == too_small


def test_ties_and_a_slower_int8_are_said():
    draft = Draft().add("same", 0.9005, ms=9.9).add("baseline+int8", 0.8, ms=12)
    text = as_page(draft.compare())
    assert "| +0.05 ± 0.14 tie | 9.90 ms | 1.01× tie |" in text
    assert "int8 is slower for baseline (0.83× the speed)" in text


def test_methods_meet_at_matched_cost_with_entries_picked_on_validation():
    draft = Draft().add("prune-a", 0.9, ms=8, mb=3).add("prune-b", 0.85, ms=2, mb=1)
    draft.add("distill", 0.88, ms=1, mb=0.9).add("distill-lucky", 0.87, 0.95, ms=1, mb=0.9)
    draft.add("mobilenet", 0.88, 0.8795, ms=1.5, mb=0.5)
    assert verdicts.in_sentences(draft.compare()) == [
        "Most accurate within 2.00 ms: distill and mobilenet tie.",
        "Most accurate within 1.00 MB: distill and mobilenet tie.",
        "Fastest with at least 88.00% on validation: distill wins.",
        "Smallest with at least 88.00% on validation: mobilenet wins.",
    ]


def test_a_method_beats_its_control_only_if_its_seeds_agree():
    draft, controls = Draft(seeds=(0, 1, 2)), []
    scores = {"worse": (0.86, 0.86, 0.86), "erratic": (0.8, 0.89, 0.88), "better": (0.9, 0.9, 0.9)}
    for seed, suffix in enumerate(("", "-seed1", "-seed2")):
        draft.add("prune", 0.88, seed=seed)
        for name, own in scores.items():
            draft.add(name, own[seed], seed=seed)
            controls.append(Control(f"prune{suffix}", name + suffix, name))
    trials = verdicts.trials(draft.compare(controls=controls))
    assert [(t.verdict, t.seeds) for t in trials] == [
        ("beats", 3),
        ("ties with", 3),
        ("loses to", 3),
    ]


def test_only_settings_that_were_varied_become_columns():
    draft = Draft()
    for ratio in (0.2, 0.4):
        draft.add(f"prune-{ratio}", 0.88, steps={"prune": {"ratio": ratio, "norm": 1}})
        draft.models[-1].settings[1]["epochs"] = 10 * ratio  # a default that follows the ratio
    draft.add("prune-random", 0.8, steps={"prune": {"ratio": 0.4, "norm": 0}})
    comparison = draft.compare(controls=[Control("prune-0.4", "prune-random", "chance")])
    assert [sweep.key for sweep in sweeps(comparison)] == ["prune.ratio"]
    assert "Accuracy against prune.ratio" in as_page(comparison, "report.html")


def test_the_broken_class_is_named_and_top_5_needs_many_classes():
    draft = Draft(classes=[f"c{n}" for n in range(20)]).add("quick", 0.9)
    predicted = draft.predictions["quick/test"]["label"]
    predicted[np.flatnonzero((predicted == 7) & (draft.labels == 7))[:30]] = 0
    text = as_page(draft.compare())
    assert "changes 30 of the baseline's 2,000 test predictions: 30 from right to wrong" in text
    assert "Its worst class is c7, at -30.00 points" in text
    assert "Top-5" in text
    assert "Top-5" not in as_page(Draft().add("quick", 0.9).compare())
    confidence, right = np.array([0.5, 0.5, 1, 1]), np.array([True, True, True, False])
    assert calibration_error(confidence, right) == 0.5


@pytest.mark.parametrize(
    "name", ["fashion_mnist", "fashion_mnist_methods", "fashion_mnist_search", "trashnet"]
)
def test_the_committed_reports_can_be_drawn(name):
    folder = ReportFolder(Path(__file__).parents[1] / "reports" / name)
    results = folder.judged_by(folder.results().budget)
    assert results.best == folder.results().best
    assert results.row("best").onnx in as_page(
        Comparison(results, folder.predictions()), "report.html"
    )


def test_a_hundred_rows_make_a_small_page_and_clear_plots():
    draft, random = Draft(), np.random.default_rng(1)
    for number in range(99):
        ms = 10 ** random.uniform(-1, 1)
        draft.add(f"step{number % 12}-{number}", random.uniform(0.85, 0.9), ms=ms, mb=ms / 3)
    comparison = draft.add("diverged", 0.25).compare()
    assert len(as_page(comparison, "report.html").encode()) < 2e6
    chart = write_up(comparison).plots["accuracy-latency.png"]
    assert chart.y.low > 0.8
    places = list(number_places(chart))
    assert len(places) > 80
    assert all(abs(a[1] - b[1]) > 5 or abs(a[2] - b[2]) > 7 for a, b in combinations(places, 2))


def test_the_command_is_read_back_by_a_shell_and_by_hydra():
    steps = {"prune": {"ratio": 0.5, "keep": ["a,b", "it's", None]}, "my net.py:Step": {"on": True}}
    results = (
        Draft(seeds=(2,)).add("own", 0.9, seed=2, steps=steps | {"int8": {}}).compare().results
    )
    *words, recipe = shlex.split(remake_command(results.study, results.row("own-seed2")))
    assert words == ["trimlab", "run", "data.root=my photos", "seed=2"]
    read = OverridesParser.create().parse_override(recipe).value()
    assert read == [*({name: own} for name, own in steps.items()), "int8"]
    baseline = results.row("baseline-seed2")
    assert (
        remake_command(results.study, baseline) == "trimlab baseline 'data.root=my photos' seed=2"
    )
    assert remake_command(replace(results.study, overrides=None), baseline) is None
    assert remake_command(results.study, replace(results.row("own-seed2"), recipe=[])) is None


@given(
    st.lists(
        st.text("ab1 ,:=\\\"'[]{}é")
        | st.sampled_from(["true", "Null", "1e3", "inf", "5"])
        | st.floats(allow_nan=False)
        | st.integers()
    )
)
def test_any_value_survives_hydras_grammar(values):
    assert OverridesParser.create().parse_override(f"k={hydra_value(values)}").value() == values


@pytest.mark.parametrize("name", ["report.html", "results.csv", "macs-speedup.png"])
def test_a_file_that_is_not_ours_is_not_overwritten(name):
    Path(name).write_text("mine")
    with pytest.raises(TrimlabError, match="might be overwritten"):
        write(Draft().compare(), Path())
    assert Path(name).read_text() == "mine"


def test_a_displaced_report_is_kept_whole(full):
    folder = write(Draft().compare(), shutil.copytree(full, Path("report")))
    (earlier,) = (folder / "earlier").iterdir()
    assert all((earlier / name).read_bytes() == (full / name).read_bytes() for name in DRAWN)
    assert "The baseline is the only model so far" in (folder / "report.html").read_text()


def test_two_studies_side_by_side(capsys, monkeypatch):
    monkeypatch.setattr(ReportFolder, "_draw", lambda *_: None)
    first = Draft().add("prune", 0.88, ms=5).add("distill", 0.8)
    second = Draft().add("prune", 0.89, ms=2.5)
    for model in second.models:
        model.settings[0]["epochs"] = 12

    def shown():
        side_by_side.show(write(first.compare(), Path("a")), write(second.compare(), Path("b")))
        return " ".join(capsys.readouterr().out.split())

    together = shown()
    assert together.count("train.epochs 6 12") == 1
    assert "prune 88.00% → 89.00% +1.00 ± 0.45 5.00 ms → 2.50 ms" in together
    assert "Only in A: distill." in together
    second.sitting.id = "another"
    second.study.data["fingerprint"] = "other images"
    apart = shown()
    assert "prune 88.00% → 89.00% +1.00 2.00× → 4.00×" in apart
    assert " ms" not in apart


def coverage(images, seeds, metric, seed_sd=0.0, trials=2000):
    """Models disagree on hard images. A seed may be better or worse on all of them."""
    random = np.random.default_rng(0)
    labels = (np.arange(images) < 0.3 * images).astype(int)
    hard_share, ours, theirs, covered = 0.15, 0.45, 0.55, 0
    for _ in range(trials):
        easy = random.random(images) > hard_share
        leaning = random.uniform(-0.2, 0.2, images)
        luck = random.normal(0, seed_sd / hard_share, (seeds, 1))
        own, reference = (
            np.where(easy | (random.random((seeds, images)) < chance), labels, 9)
            for chance in (ours + leaning + luck, theirs - leaning)
        )
        _, (low, high) = paired_change(own, reference, labels, metric)
        covered += low <= hard_share * (ours - theirs) <= high
    return covered / trials


@pytest.mark.parametrize(
    "case",
    [
        (300, 1, "accuracy"),
        (5000, 1, "accuracy"),
        (1000, 1, "balanced_accuracy"),
        (1000, 3, "accuracy"),
        (1000, 3, "balanced_accuracy"),
        (2000, 3, "accuracy", 0.005),
    ],
)
def test_the_interval_of_a_change_covers_the_truth(case):
    assert 0.93 <= coverage(*case) <= 0.97
