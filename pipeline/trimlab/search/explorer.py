"""Choose which shapes to time and which to try, by what they promise."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from random import Random
from typing import Protocol

import torch

from trimlab.console import warn
from trimlab.errors import TrimlabError, gist
from trimlab.measure.profile import time_by_layer
from trimlab.report.results import pareto_front
from trimlab.search.forecast import forecast
from trimlab.search.goal import Goal, Standing
from trimlab.search.ledger import Candidate, Ledger, Shape
from trimlab.search.pretrained import Pretrained
from trimlab.search.slimming import Slimming
from trimlab.search.stacks import Stacks
from trimlab.search.workshop import Workshop

_DRAFTING_SHARE = 0.2
_DRAFTS_AT_ONCE, _SECONDS_AT_ONCE = 24, 4.0
_PARENTS = 6
_FIRST_TRIALS = (0.4, 0.15, 0.7)
_SLOWEST_FIRST_TRIAL, _OUTCLASSED = 0.25, 1.4
_MOST_FAILURES = 8
_LONGEST_TRIAL = 6  # times the usual
_MUCH_SMALLER, _CLEARLY_SMALLER = 5, 2  # times fewer MACs: at best, and at least


class Family(Protocol):
    name: str

    def usual(self) -> list[Shape]:
        """The default recipes' shapes, the cheapest first. The search starts from these."""

    def propose(self, random: Random) -> Shape: ...

    def vary(self, shape: Shape, random: Random) -> Shape: ...


class Explorer:
    def __init__(self, workshop: Workshop, ledger: Ledger) -> None:
        self.workshop, self.ledger, self.failures = workshop, ledger, 0
        self.families = {family.name: family for family in _families(workshop)}
        self.usual = [shape for family in self.families.values() for shape in family.usual()]
        self._undrafted = [shape for shape in self.usual if shape.id not in ledger.candidates]
        self.random = Random(f"{ledger.seed} {len(ledger.candidates)}")

    def explore(
        self, goal: Goal, standings: Sequence[Standing], seconds: float, save: Callable[[], None]
    ) -> None:
        """Goes on past `seconds` only until there is one trial to choose from."""
        started, drafting, barren = time.perf_counter(), 0.0, 0
        while (spent := time.perf_counter() - started) < seconds or not self.best(goal, standings):
            candidate = self._next_trial(goal, standings)
            # Drafts are cheap, so they run ahead of the trials.
            if candidate is None or drafting < _DRAFTING_SHARE * min(seconds, spent + seconds / 4):
                barren = 0 if self._draft(goal, standings, seconds) or candidate else barren + 1
                drafting += time.perf_counter() - started - spent
                if barren > 3:
                    return
            else:
                self._try(candidate)
            save()

    def default_student(self, goal: Goal) -> Candidate | None:
        """If it was tried, and lies within the goal's limits on time and size."""
        ids = [shape.id for shape in self.usual if shape.step == "distill"]
        tried = (candidate for candidate in self.ledger.tried() if candidate.shape.id in ids)
        return next((c for c in tried if goal.overrun(goal.cost_of(c)) == 1), None)

    def best(self, goal: Goal, standings: Sequence[Standing]) -> Candidate | None:
        """The next finalist."""
        done = {finalist.candidate for finalist in self.ledger.recent()}
        ranked = self._ranked(goal, standings, exploring=False)
        return next((c for c in ranked if c.trial and c.shape.id not in done), None)

    def _ranked(
        self, goal: Goal, standings: Sequence[Standing], exploring: bool
    ) -> list[Candidate]:
        """Those within the limits on time and size by promise, then the others by nearness."""
        ledger = self.ledger
        prospects = [
            (candidate, goal.cost_of(ledger.realistic(candidate)), outlook)
            for family in self.families
            for id_, outlook in forecast(ledger, family, goal.floor).items()
            for candidate in [ledger.candidates[id_]]
        ]
        if exploring:  # a new trial has to beat what the earlier ones promise, too
            standings = [
                *standings,
                *(
                    Standing("", cost, math.exp(outlook.mean + outlook.spread / 2) - goal.floor)
                    for candidate, cost, outlook in prospects
                    if candidate.trial
                ),
            ]
        promise = goal.promise_over(standings)
        prospects.sort(key=lambda each: (goal.overrun(each[1]), -promise(*each[1:])))
        return [candidate for candidate, _, _ in prospects]

    def _next_trial(self, goal: Goal, standings: Sequence[Standing]) -> Candidate | None:
        untried = [c for c in self.ledger.candidates.values() if not (c.trial or c.failed)]
        for family in self.families:
            own = [c for c in untried if c.shape.family == family]
            own = [c for c in own if goal.overrun(cost := goal.cost_of(c)) == 1 and cost.time < 1]
            count = len(self.ledger.tried(family))
            if not own or self._outclassed(family):
                continue
            for candidate in own:
                if candidate.shape in self.usual and (not count or self._affordable(candidate)):
                    return candidate
            if count < len(_FIRST_TRIALS):
                return _first_trial(own, _FIRST_TRIALS[count])
        ranked = (
            c
            for c in self._ranked(goal, standings, exploring=True)
            if c.trial is None and self._affordable(c)
        )
        nearest = min(untried, key=lambda c: goal.overrun(goal.cost_of(c)), default=None)
        return next(ranked, nearest)

    def _outclassed(self, family: str) -> bool:
        """Whether each of its trials is far worse than some trial that is no slower."""
        everyone = [(c.plain.time, c.trial.loss) for c in self.ledger.tried() if c.trial]
        own = [(c.plain.time, c.trial.loss) for c in self.ledger.tried(family) if c.trial]
        return bool(own) and all(
            any(theirs <= ours and _OUTCLASSED * best < loss for theirs, best in everyone)
            for ours, loss in own
        )

    def _try(self, candidate: Candidate) -> None:
        shape, lengths = candidate.shape, self.ledger.trial_epochs
        try:
            if shape.family not in lengths:
                lengths[shape.family] = self.workshop.epochs_within(
                    shape, self.ledger.trial_seconds
                )
            candidate.trial = self.workshop.trial(shape, lengths[shape.family])
            self.failures = 0
        except (TrimlabError, RuntimeError) as error:  # it diverged, or ran out of memory
            candidate.failed, self.failures = True, self.failures + 1
            if self.failures == _MOST_FAILURES:
                raise TrimlabError(f"The search's trials keep failing: {gist(error)}") from None

    def _affordable(self, candidate: Candidate) -> bool:
        """Judged by its family's largest trial so far, as if time went with the MACs."""
        family = candidate.shape.family
        largest = max(self.ledger.tried(family), key=lambda other: other.features[0])
        assert largest.trial
        seconds = largest.trial.epoch_seconds * self.ledger.trial_epochs[family]
        growth = math.exp(candidate.features[0] - largest.features[0])
        return growth <= max(1.5, _LONGEST_TRIAL * self.ledger.trial_seconds / seconds)

    def _draft(self, goal: Goal, standings: Sequence[Standing], seconds: float) -> bool:
        deadline = time.perf_counter() + min(_SECONDS_AT_ONCE, seconds / 10)
        found = self.workshop.draft(
            self._shapes(self._ranked(goal, standings, exploring=True), deadline)
        )
        self.ledger.candidates.update((candidate.shape.id, candidate) for candidate in found)
        return bool(found)

    def _shapes(self, ranked: Sequence[Candidate], deadline: float) -> Iterator[Shape]:
        """Variations of the most promising, among wholly new shapes."""
        tried = [candidate for candidate in ranked if candidate.trial]
        parents = [*tried[:_PARENTS], *ranked[:_PARENTS]]
        seen, families = set(self.ledger.candidates), [*self.families.values()]
        while self._undrafted:
            seen.add(self._undrafted[0].id)
            yield self._undrafted.pop(0)
        count = 0
        for attempt in range(10 * _DRAFTS_AT_ONCE):
            late = time.perf_counter() > deadline and count >= len(families)
            if late or count == _DRAFTS_AT_ONCE:
                return
            with suppress(Exception):  # Torch-Pruning may fail on a network less some blocks
                if parents and self.random.random() < 0.65:
                    parent = self.random.choice(parents).shape
                    shape = self.families[parent.family].vary(parent, self.random)
                else:
                    shape = families[attempt % len(families)].propose(self.random)
                if shape.id not in seen:
                    seen.add(shape.id)
                    count += 1
                    yield shape


def much_smaller(ledger: Ledger, goal: Goal) -> Candidate | None:
    """A tried shape of the first finalist's family. None if the goal gains nothing by speed."""
    if not (goal.errors and ledger.recent()):
        return None
    large = ledger.candidates[ledger.recent()[0].candidate]
    wanted = large.features[0] - math.log(_MUCH_SMALLER)
    smaller = (
        c
        for c in ledger.tried(large.shape.family)
        if c.features[0] < large.features[0] - math.log(_CLEARLY_SMALLER)
        and goal.overrun(goal.cost_of(c)) == 1
    )
    return min(smaller, key=lambda c: abs(c.features[0] - wanted), default=None)


def _first_trial(candidates: Sequence[Candidate], quantile: float) -> Candidate:
    """Of the shapes that do the most work in their time; a slow one would also train slowly."""
    points = {(c.plain.time, c.features[0]): c for c in candidates}
    front = pareto_front(points)
    front = [point for point in front if point[0] < _SLOWEST_FIRST_TRIAL] or front[:1]
    return points[front[int(len(front) * quantile)]]


def _families(workshop: Workshop) -> Iterator[Family]:
    job, data = workshop.job, workshop.data
    if job.situation.pretrained:
        yield Pretrained(job.situation)
    yield Stacks(job.situation)
    with job.store.alone():
        content = job.store.onnx_path(job.root.key).read_bytes()
        layers_ms, _ = time_by_layer(content, job.settings.measure)
    images = next(data.batches(data.training_sample(32), data.preprocess))
    try:
        slimming = Slimming(workshop.baseline, torch.from_numpy(images), layers_ms)
        slimming.usual()
    except Exception as error:  # Torch-Pruning cannot trace every network
        warn(f"The search goes on without pruning the baseline: {gist(error)}.")
    else:
        yield slimming
