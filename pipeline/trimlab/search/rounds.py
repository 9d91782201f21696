"""Spend the minutes in rounds. Each explores towards the goal, then trains one finalist."""

import math
import time
from dataclasses import asdict, replace
from pathlib import Path

from trimlab.console import say, show_table, warn
from trimlab.files import digest
from trimlab.job import Job
from trimlab.measure.latency import machine
from trimlab.records import Model, Search
from trimlab.report import wording
from trimlab.report.choice import finalists_allowances
from trimlab.report.results import pareto_front
from trimlab.search.explorer import Explorer, much_smaller
from trimlab.search.goal import Goal, Standing, filled_in
from trimlab.search.ledger import Candidate, Cost, Finalist, Ledger
from trimlab.search.workshop import Workshop

# Shares of the time: the first look around, and the exploring in each round.
_SURVEY, _EXPLORING = 0.12, 0.24
_BEFORE_THE_STUDENT = 1 / 3  # of the first look
_STUDENT_SHARE = 0.5  # at most, of what the first look leaves
_SMALLER_SHARE = 0.04  # of all the time
_TRIALS = 200
_SLACK = 0.06  # too little for another round
_ROUNDS_A_DROP, _FEWEST_ROUNDS, _SHORTEST_ROUND = 2, 4, 25.0
# A round may take this many times its share, to give its finalist the step's default epochs.
_LONGEST_ROUND = 2
# With no budget: the losses of accuracy to aim at, as shares of the baseline's error.
_USUAL_DROPS, _LEAST_ERROR = (0, 0.15, 0.4, 1), 0.03
# The baseline's own int8 file is made if it takes about this share of the time, or less.
_INT8_SHARE = 0.05
# A model that only just meets a latency limit would miss it when measured again.
_LATENCY_MARGIN = 0.93
# Times a step's default. More epochs than that give next to nothing.
_MOST_EFFORT = 12
_EPOCHS_A_VIEW, _MOST_VIEWS, _TEACHER_SHARE = 3, 32, 0.12
# For exporting, quantising, scoring and timing a finalist, until one tells.
_USUAL_FINISHING = 5.0


def search(job: Job, started: float) -> None:
    """`started` is the clock's reading when the job began, since the baseline counts too."""
    with job.store.lock(f"search-{job.root.key}"):
        _Rounds(job, started).run()


def summaries(job: Job, models: list[Model]) -> list[Search]:
    """One for each seed that was searched, on any machine."""
    ledgers = job.store.recall_all(_folder(job), Ledger)
    names = {model.name for model in models}
    found = []
    for seed in sorted({ledger.seed for ledger in ledgers}):
        own = [ledger for ledger in ledgers if ledger.seed == seed]
        rows = {row for ledger in own for finalist in ledger.finalists for row in finalist.rows}
        minutes = sum(sum(ledger.seconds.values()) for ledger in own) / 60
        timed, tried = sum(len(x.candidates) for x in own), sum(len(x.tried()) for x in own)
        found.append(Search(seed, minutes, timed, tried, sorted(rows & names)))
    return found


def _folder(job: Job) -> Path:
    return job.store.study_folder(job.study.id) / "searches"


class _Rounds:
    def __init__(self, job: Job, started: float) -> None:
        self.job, self.budget = job, job.settings.budget
        self.seconds = 60 * self.budget.minutes
        # Timings belong to a machine, and trials to a metric.
        name = digest(job.root.key, machine(job.settings.measure), self.budget.metric)
        self.path = _folder(job) / f"{name}.json"
        self.ledger = job.store.recall(self.path, Ledger) or Ledger(job.root.seed)
        self.aim = digest(asdict(replace(self.budget, minutes=0)), job.settings.search.drops)
        before = time.perf_counter() - started
        if before > self.seconds / 2:
            warn(f"The baseline took {before / 60:.1f} min; the search still gets half its time.")
        earlier = self.ledger.seconds.get(self.aim, 0.0)
        self.zero = time.perf_counter() - min(before, self.seconds / 2) - earlier
        self.workshop = Workshop(job)
        self.costs: dict[str, Cost] = {}
        self.finishing = _USUAL_FINISHING
        self.standings = self._standings()

    def run(self) -> None:
        ledger = self.ledger
        pending = [f for f in ledger.finalists if f.error is None and not self._failed(f)]
        if ledger.finalists and not pending and self._left() <= _SLACK * self.seconds:
            say("The search has had its time. Raise budget.minutes to let it go on.")
            return
        say(f"Searching for {self.budget.minutes:g} min in all. If stopped, it can go on later.")
        try:
            for finalist in pending:
                self._finish(finalist)
            self._quantise_baseline()
            self._spend_the_rest()
        except BaseException:
            self._save()
            raise
        self._save(reporting=self._reporting())

    def _quantise_baseline(self) -> None:
        """It needs no training, and is the row to beat where no accuracy may go."""
        data = self.job.data
        images = 3 * len(data.val) + len(data.test)
        if (
            _USUAL_FINISHING + images * self.workshop.baseline_ms / 1000
            < _INT8_SHARE * self._left()
        ):
            self.job.make(self.workshop.nodes([{"int8": {}}]))
            self.standings = self._standings()

    def _spend_the_rest(self) -> None:
        ledger, drops = self.ledger, self._drops()
        ledger.pace((_SURVEY + _EXPLORING) * self.seconds / _TRIALS)
        explorer, goal = Explorer(self.workshop, ledger), self._goal(drops)
        rounds = max(_FEWEST_ROUNDS, _ROUNDS_A_DROP * len(drops))
        usual = max(_SHORTEST_ROUND, (1 - _SURVEY) * self.seconds / rounds)
        if len(ledger.recent()) < 2:
            self._survey(explorer, goal)
        while self._left() > _SLACK * self.seconds or not ledger.finalists:
            seconds = self._left() / max(1, round(self._left() / usual))
            ends = time.perf_counter() + seconds
            explorer.explore(goal, self.standings, _EXPLORING * seconds, self._save)
            candidate = explorer.best(goal, self.standings)
            if candidate is None or sum(map(self._failed, ledger.recent()[-3:])) == 3:
                warn("The search ends early: it finds no more shapes that it can train.")
                return
            share = ends - time.perf_counter() - self.finishing
            longest = min(share + (_LONGEST_ROUND - 1) * seconds, self._left() - self.finishing)
            wanted = min(self.workshop.default_seconds(candidate), longest)
            self._train(candidate, goal, max(share, wanted))

    def _survey(self, explorer: Explorer, goal: Goal) -> None:
        """A short trial flatters small students and what is cut from a trained network. So the
        default student and a much smaller one are trained early, to show what long training adds
        at either size. The search then cannot end behind the default student, either."""
        ledger, seconds = self.ledger, _SURVEY * self._left()
        rest = (1 - _BEFORE_THE_STUDENT) * seconds
        if not ledger.recent():
            explorer.explore(goal, self.standings, seconds - rest, self._save)
            if student := explorer.default_student(goal):
                most = _STUDENT_SHARE * (self._left() - rest)
                self._train(student, goal, min(self.workshop.default_seconds(student), most))
        given = _SMALLER_SHARE * self.seconds
        if (smaller := much_smaller(ledger, goal)) and self._can_spare(given):
            self._train(smaller, goal, given)
        if self._can_spare(rest):
            explorer.explore(goal, self.standings, rest, self._save)

    def _can_spare(self, seconds: float) -> bool:
        """Whether a round would still be left after them."""
        return self._left() - seconds > max(_SLACK * self.seconds, _SHORTEST_ROUND)

    def _train(self, candidate: Candidate, goal: Goal, seconds: float) -> None:
        self.ledger.finalists.append(self._finalist(candidate, goal, seconds))
        self._save()
        self._finish(self.ledger.finalists[-1])

    def _failed(self, finalist: Finalist) -> bool:
        return self.ledger.candidates[finalist.candidate].failed

    def _baseline_error(self) -> float:
        return next(row.error for row in self.standings if row.name == self.job.root.name)

    def _drops(self) -> list[float]:
        """The losses of accuracy to aim at, in points; none, to aim at accuracy itself."""
        if self.budget.given:
            return [] if self.budget.accuracy_drop is None else [self.budget.accuracy_drop]
        error = max(self._baseline_error(), _LEAST_ERROR)
        return sorted(self.job.settings.search.drops or [100 * s * error for s in _USUAL_DROPS])

    def _goal(self, drops: list[float]) -> Goal:
        budget, ms, error = self.budget, self.workshop.baseline_ms, self._baseline_error()
        return Goal(
            tuple(error + drop / 100 + 1e-9 for drop in filled_in(drops)),
            _LATENCY_MARGIN * budget.latency_ms / ms if budget.latency_ms else math.inf,
            1e6 * budget.size_mb if budget.size_mb else math.inf,
            floor=2 / len(self.job.data.val),
        )

    def _finalist(self, candidate: Candidate, goal: Goal, seconds: float) -> Finalist:
        """Its epochs are written into the recipe, so the model does not depend on the clock."""
        assert candidate.trial
        shape, teacher = candidate.shape, self.workshop.teacher
        step, pace = self.workshop.step(shape), candidate.trial.epoch_seconds
        most = _MOST_EFFORT * (step.epochs or 1)
        training = {}
        if step.taught:
            view_seconds = teacher.seconds / teacher.views if teacher.views else pace
            affordable = max(2, teacher.views + int(_TEACHER_SHARE * seconds / view_seconds))
            wanted = max(teacher.views, int(min(seconds / pace, most) / _EPOCHS_A_VIEW), 2)
            training["views"] = min(affordable, wanted, _MOST_VIEWS)
            seconds -= view_seconds * max(0, training["views"] - teacher.views)
        epochs = min(max(seconds / pace, self.ledger.trial_epochs[shape.family]), most)
        length = {"epochs": round(epochs) if epochs > 8 else round(epochs, 2)}
        recipe = [{shape.step: shape.settings | length | training}]
        candidate = self.ledger.realistic(candidate)
        int8 = goal.cost_of(candidate) is candidate.int8
        return Finalist(shape.id, [*recipe, {"int8": {}}] if int8 else recipe)

    def _finish(self, finalist: Finalist) -> None:
        job, nodes = self.job, self.workshop.nodes(finalist.recipe)
        say(f"Training {nodes[0].name}")
        started = time.perf_counter()
        job.make(nodes)
        models = [
            job.store.model(node.key)
            for node in nodes
            if node.name not in job.failed and job.store.has_model(node.key)
        ]
        finalist.rows = [model.name for model in models]
        self.standings = self._standings()
        if models:
            finalist.error = 1 - models[0].score("val", self.budget.metric)
            finalist.int8 = self.costs[models[1].name] if models[1:] else None
            self.finishing = max(1, time.perf_counter() - started - models[0].log.seconds)
        else:
            self.ledger.candidates[finalist.candidate].failed = True
        self._save()
        self._show_front()

    def _standings(self) -> list[Standing]:
        store, metric = self.job.store, self.budget.metric
        models = [m for m in store.finished(self.job.study.id) if m.seed == self.ledger.seed]
        self.costs[self.job.root.name] = Cost(1, store.model(self.job.root.key).size_bytes)
        new = [model for model in models if model.name not in self.costs]
        costs = self.workshop.costs([store.onnx_path(model.key) for model in new])
        self.costs.update(zip((model.name for model in new), costs, strict=True))
        finalists = {row for finalist in self.ledger.finalists for row in finalist.rows}
        luck = finalists_allowances(
            [model for model in models if model.name in finalists],
            lambda model: store.predictions(model.key)["val"]["label"],
            self.job.data.val.labels,
            metric,
        )
        return [
            Standing(m.name, self.costs[m.name], 1 - m.score("val", metric) + allowance, allowance)
            for m in models
            for allowance in [luck.get(m.name, 0.0)]
        ]

    def _show_front(self) -> None:
        points = {(row.cost.time, 1 - row.error): row for row in self.standings}
        lines = (
            [
                points[share, score].name,
                f"{score:.2%}",
                wording.duration(share * self.workshop.baseline_ms),
                wording.times(1 / share),
                wording.size(points[share, score].cost.size_bytes),
            ]
            for share, score in pareto_front(points)
        )
        say(
            f"\nAfter {(time.perf_counter() - self.zero) / 60:.1f} of {self.budget.minutes:g} min: "
            f"{len(self.ledger.candidates)} shapes timed and {len(self.ledger.tried())} tried."
        )
        show_table(["The front", "Val, less luck", "Latency", "Speed-up", "Size"], lines)

    def _left(self) -> float:
        return self.seconds - (time.perf_counter() - self.zero) - self._reporting()

    def _reporting(self) -> float:
        """Roughly the seconds of the closing sitting, report and logging."""
        ms = self.workshop.baseline_ms
        return 4 + sum(1 + 0.25 * ms * row.cost.time for row in self.standings)

    def _save(self, reporting: float = 0.0) -> None:
        self.ledger.seconds[self.aim] = time.perf_counter() - self.zero + reporting
        self.job.store.keep(self.path, self.ledger)
