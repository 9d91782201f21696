"""The search, its shapes and its forecasts."""

import json
import math
from dataclasses import replace
from pathlib import Path
from random import Random
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from conftest import network
from trimlab.errors import TrimlabError, UnsupportedError
from trimlab.job import Job
from trimlab.networks import stack
from trimlab.networks.channels import prunable_channels
from trimlab.networks.cost import count_macs
from trimlab.report.choice import selection_allowances
from trimlab.report.folder import ReportFolder
from trimlab.search.explorer import much_smaller
from trimlab.search.forecast import Outlook, forecast
from trimlab.search.goal import Goal, Standing, filled_in
from trimlab.search.ledger import Candidate, Cost, Finalist, Ledger, Shape, Trial
from trimlab.search.pretrained import Pretrained
from trimlab.search.rounds import _Rounds
from trimlab.search.slimming import Slimming, idle_blocks, widths_within
from trimlab.search.stacks import Stacks
from trimlab.steps.distill import Distill
from trimlab.steps.prune import Prune
from trimlab.steps.tailor import Tailor
from trimlab.training.schedule import Situation


def test_a_search_stops_goes_on_and_its_recipe_remakes_its_model(cli, tiny, monkeypatch):
    words = ("search", *tiny, "budget.accuracy_drop=100", "budget.minutes=0.15")
    make = Job.make

    def stop_at_the_finalist(job, nodes):
        if nodes[0] is not job.root:
            raise KeyboardInterrupt
        make(job, nodes)

    with monkeypatch.context() as patch:
        patch.setattr(Job, "make", stop_at_the_finalist)
        assert cli(*words).status == 130
    (path,) = Path("artifacts").glob("studies/*/searches/*.json")
    (pending,) = json.loads(path.read_text())["finalists"]
    found = cli(*words)
    assert "The front" in found.out
    results = found.results
    best, (search,) = results.row("best"), results.searches
    assert pending["recipe"] in [results.row(name).recipe for name in search.finalists]
    assert pending["recipe"][0]["distill"]["layers"] == "c32s2.c64s2.c64s2"  # the default student
    assert best.name in search.finalists
    assert search.timed >= search.tried > 0
    assert cli(*words).trained == []

    steps = json.dumps(best.recipe).replace('"', "").replace(" ", "")
    remade = cli("run", *tiny, f"recipe.steps={steps}", "paths.artifacts=other", "paths.report=r")
    assert remade.results.row(best.name).sha256 == best.sha256


def test_a_file_that_the_runtime_refuses_does_not_hold_up_the_others(cli, tiny, monkeypatch):
    def refuse_int8_drafts(paths, settings):
        if any(b"QuantizeLinear" in p.read_bytes() for p in paths if p.stem.isdigit()):
            raise TrimlabError("Timing failed.")
        return [1.0] * len(paths)

    monkeypatch.setattr("trimlab.search.workshop.time_roughly", refuse_int8_drafts)
    (search,) = cli("search", *tiny, "budget.minutes=0.05").results.searches
    assert search.finalists and not any(name.endswith("int8") for name in search.finalists)


def test_a_budget_that_nothing_meets_fails_and_shows_the_nearest(cli, tiny):
    unmet = cli("search", *tiny, "budget.size_mb=0.0001", "budget.minutes=0.05", "paths.report=r")
    smallest = min(ReportFolder(Path("r")).results().models, key=lambda row: row.size_bytes)
    assert (unmet.status, smallest.method != "baseline") == (1, True)
    assert smallest.name in unmet.out.partition("No model")[2]


@given(seed=st.integers(0, 10_000), size=st.sampled_from([12, 28, 32, 64]))
def test_a_proposed_stack_reads_back_and_runs_or_is_refused(seed, size):
    family, dice = Stacks(Situation(size, True, False, 1000)), Random(seed)
    text = family.vary(family.propose(dice), dice).settings["layers"]
    assert str(stack.parse(text)) == text
    try:
        body = stack.parse(text).build(1, 7, size)
    except UnsupportedError:
        return
    assert body.eval()(torch.zeros(1, 1, size, size)).shape == (1, 7)


def test_the_search_starts_from_the_default_recipes_shapes():
    model, situation = network(), Situation(28, True, False, 1000)
    slimming = Slimming(model, model.example(4), {})
    ours = [Tailor(**shape.settings) for shape in slimming.usual()]
    ours += [Distill(**shape.settings) for shape in Stacks(situation).usual()]
    defaults = [Prune(ratio=0.75), Prune(ratio=0.5), Prune(ratio=0.25), Distill()]
    for steps in zip(ours, defaults, strict=True):
        assert len({count_macs(s.resolve(situation).reshape(model.copy())) for s in steps}) == 1
    photographs = Situation(224, False, True, 1000, pretrained=True)
    (shape,) = Pretrained(photographs).usual()
    assert Distill(**shape.settings).resolve(photographs) == Distill().resolve(photographs)


def test_slimming_cuts_where_the_time_is():
    with prunable_channels(network(), norm=1) as found:
        times = dict.fromkeys((name for channels in found for name in channels.layers), 1.0)
        early = widths_within(found, times | {"block2b.conv": 100}, 0.5)
        late = widths_within(found, times | {"block4.conv": 100}, 0.5)
    assert sum(early[2:4]) < sum(late[2:4])
    assert sum(early[5:]) > sum(late[5:])


@pytest.mark.parametrize(
    ("spec", "blocks"),
    [
        ("vgg", {"block1b", "block2b", "block3b"}),
        ("timm:resnet18", {"layer1.0", "layer1.1", "layer2.1", "layer3.1", "layer4.1"}),
    ],
)
def test_whole_blocks_can_go(spec, blocks):
    model = network(spec)
    assert set(idle_blocks(model, model.example(4))) == blocks
    family, dice = Slimming(model, model.example(4), dict.fromkeys(model.layers(), 1.0)), Random(1)
    shapes = [family.vary(family.propose(dice), dice) for _ in range(8)]
    assert any("drop" in shape.settings for shape in shapes)
    for shape in shapes:
        assert count_macs(Tailor(**shape.settings).reshape(model.copy())) < count_macs(model)


@pytest.mark.parametrize(("slope", "finalists"), [(0.3, [0]), (0.3, [0, -1]), (0.05, [0, -1])])
def test_the_forecast_finds_the_fastest_shape_that_will_do(slope, finalists):
    """In a world where the error after long training is 0.2 / size^0.3, and time is size. Short
    trials show all of that slope, or next to none."""
    ledger, sizes = Ledger(0), np.geomspace(1, 100, 41)
    for number, size in enumerate(sizes):
        shape, error = Shape("made-up", "step", {"size": size}), 0.3 / size**slope
        trial = Trial(3 * error, error, 1) if number % 10 == 0 else None
        ledger.candidates[shape.id] = Candidate(
            shape, [math.log(size), 0, 0], Cost(size / 100, 1), None, trial
        )
    for at in finalists:
        ledger.finalists.append(
            Finalist([*ledger.candidates][at], [], error=0.2 / sizes[at] ** 0.3)
        )
    outlooks = forecast(ledger, "made-up", floor=0)
    np.testing.assert_allclose(
        np.exp([o.mean for o in outlooks.values()]), 0.2 / sizes**0.3, rtol=0.05
    )
    goal, standings = Goal((0.1,)), [Standing("baseline", Cost(1, 1), 0.05)]
    best = max(
        outlooks,
        key=lambda i: goal.promise_over(standings)(ledger.candidates[i].plain, outlooks[i]),
    )
    assert 10 <= ledger.candidates[best].shape.settings["size"] <= 30


def tried_alike(shapes, errors):
    """Shapes as (MACs, layers), whose trials tie. The first are finalists with these errors."""
    ledger = Ledger(0)
    for macs, layers in shapes:
        shape, features = Shape("", "", {"is": (macs, layers)}), np.log([macs, 1, layers]).tolist()
        ledger.candidates[shape.id] = Candidate(shape, features, Cost(1, 1), None, Trial(1, 0.3, 1))
    ledger.finalists = [
        Finalist(i, [], error=e) for i, e in zip(ledger.candidates, errors, strict=False)
    ]
    return ledger


def test_the_forecast_learns_that_depth_pays_only_from_enough_images():
    def lead_of_the_deepest(images):
        ledger = tried_alike([(1, 3), (1, 6), (1, 12)], errors=[0.12, 0.1])
        shallow, _, deepest = forecast(ledger, "", floor=2 / images).values()
        return (shallow.mean - deepest.mean) / deepest.spread

    assert lead_of_the_deepest(5000) > 2
    assert lead_of_the_deepest(300) < 1


def test_a_search_stopped_at_its_first_finalist_still_trains_a_smaller_one():
    ledger = tried_alike([(100, 3), (70, 3), (15, 3), (2, 3)], errors=[0.1])
    rounds, explorer = Mock(ledger=ledger, seconds=3600, _left=lambda: 3000), Mock()
    _Rounds._survey(rounds, explorer, Goal((0.1,)))
    (trained,) = rounds._train.call_args_list
    assert trained.args[0].shape.settings == {"is": (15, 3)}
    explorer.explore.assert_called_once()
    assert much_smaller(ledger, Goal(())) is None


def test_a_front_is_filled_at_its_widest_gap():
    def choice(*rows):
        standings = [Standing("", Cost(time, 1), error) for time, error in rows]
        promise = Goal(tuple(filled_in([0.1, 0.12, 0.2]))).promise_over(standings)
        shapes = {"accurate": (0.2, 0.107), "rough": (0.05, 0.15)}
        promises = {
            name: promise(Cost(time, 1), Outlook(math.log(error), 0.02))
            for name, (time, error) in shapes.items()
        }
        return max(promises, key=promises.get)

    # Neither shape is any gain at the three errors themselves.
    ends = (1, 0.1), (0.1, 0.119), (0.02, 0.19)
    assert choice(*ends) == "accurate"
    assert choice(*ends, (0.22, 0.104)) == "rough"


def test_limits_decide_between_float_and_int8():
    candidate = Candidate(Shape("", "", {}), [], Cost(0.1, 400), Cost(0.2, 100))
    assert Goal((0.1,)).cost_of(candidate) is candidate.plain
    assert Goal((0.1,), size_bytes=200).cost_of(candidate) is candidate.int8
    accurate, rough = Outlook(math.log(0.05), 0.1), Outlook(math.log(0.2), 0.1)
    goal = replace(Goal(()), time=0.5)
    assert goal.promise_over([])(Cost(0.4, 1), accurate) > goal.promise_over([])(
        Cost(0.1, 1), rough
    )


def test_the_allowance_removes_the_luck_of_the_best_of_equals():
    dice, labels, naive, allowed = np.random.default_rng(0), np.zeros(500, int), [], []
    for _ in range(100):
        rivals = {str(n): (dice.random(500) > 0.9).astype(int) for n in range(6)}
        winner = min(rivals, key=lambda name: rivals[name].mean())
        naive.append(1 - rivals[winner].mean() - 0.9)
        allowed.append(naive[-1] - selection_allowances(rivals, labels, "accuracy")[winner])
    assert np.mean(naive) > 0.014
    assert abs(np.mean(allowed)) < 0.005
