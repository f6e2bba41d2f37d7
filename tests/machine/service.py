"""A Hypothesis state machine that drives the real service, and checks its promises after every step."""

import pickle
import shutil
import tempfile
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from app.certificates.rotation import replace_lost_key, rotate_key
from app.jobs.service import take_back
from app.jobs.stopwatch import Stopwatch
from app.recovery.backup import restore
from app.service import Service
from app.storage.journal import Journal
from app.storage.store import Store
from app.transparency.service import Appender
from expunge.errors import ExpungeError
from tests.harness import Harness
from tests.machine import photos
from tests.machine.checks import ENDED, Checks
from tests.machine.expectations import Asked, Expectations, Seen
from worker.engine.recipes import finetune
from worker.engine.shards import sharing
from worker.jobs.running import run_job

MAX_LIVE_MODELS = 3
API_STAGES = {"purge": (Store, "purge"), "sign": (Appender, "sign"), "journal": (Journal, "_append")}

people = st.sampled_from(photos.PEOPLE)
picks = st.integers(0, 59)
shots = st.integers(0, photos.SHOTS - 1)
# Whose folder, and whose photo is misfiled in it.
copies = st.lists(st.tuples(picks, people, shots), max_size=3)
mostly = st.sampled_from([True, True, False])
builds = {
    "population": st.sampled_from(["staff", "staff", "visitors"]),
    "recipe": st.sampled_from(["exact", "finetune", "sharded", "hybrid"]),
    "kind": st.sampled_from(["identity", "identity", "attribute", "embedding"]),
    "absent": st.sets(people, max_size=2),
    "misfiled": copies,
}
upsets = {"first": people, "second": people, "stages": st.integers(0, 3), "kills": st.booleans()}


class Killed(BaseException):
    """No handler in the service catches it, as none would catch SIGKILL."""


def _kill():
    Checks.counts["worker killed"] += 1
    raise Killed


_pickled = cache(pickle.dumps)


def _quick_copy(skeleton):
    """Each job loads several networks, and `deepcopy` would take a tenth of the run."""
    return pickle.loads(_pickled(skeleton))


def _filed(kind, folders, misfiled, shots=range(4)):
    own = {(person, photos.photo(person, shot, kind)) for person in folders for shot in shots}
    return frozenset(
        own | {(folders[at % len(folders)], photos.photo(whose, shot, kind)) for at, whose, shot in misfiled}
    )


class ServiceMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.cleanup = ExitStack()
        self.service = Harness(Path(self.cleanup.enter_context(tempfile.TemporaryDirectory())).resolve())
        self.expected, self.backups, self.folders = Expectations(), [], 0
        self.checks = Checks(self.service, self.expected)
        self.cleanup.enter_context(patch.object(finetune, "train", self.checks.recording(finetune.train)))
        self.cleanup.enter_context(patch.object(sharing, "train_expert", self.checks.of_experts(sharing.train_expert)))
        # A conversion's usual features would take most of a run's time.
        self.cleanup.enter_context(patch("worker.engine.models.grids.GRIDS", (("layer1", 1),)))
        self.cleanup.enter_context(patch("worker.engine.models.backbones.deepcopy", _quick_copy))

    def teardown(self):
        self.service.service.ledger.engine.dispose()
        self.cleanup.close()

    # What users do

    @initialize(**builds, late=people, joins=mostly, upset=st.fixed_dictionaries(upsets))
    def start(self, absent, misfiled, late, joins, upset, **fields):
        """One person is missing from the first model and its backup, but for a photo in somebody else's folder."""
        self.build(absent={late, *sorted(absent)[:1]}, misfiled=[(0, late, 0), *misfiled], **fields, then_work=True)
        self.back_up()
        if joins:
            self.enrol(1, late, False, [], then_work=True)
        # Few runs have a sharded model, and the rule is one of many, so it would seldom be drawn for one.
        if self._sharded():
            self.upset_a_healing(0, **upset)

    @precondition(lambda self: len(self._live()) < MAX_LIVE_MODELS)
    @rule(**builds, then_work=st.booleans())
    def build(self, population, recipe, kind, absent, misfiled, then_work):
        filed = _filed(kind, [person for person in photos.PEOPLE if person not in absent], misfiled)
        name = f"model-{len(self.expected.models)}"
        options = {"recipe": recipe, "population": population, "policy": {"min_level": "output_only"}}
        options |= {"shards": photos.SHARDS} if recipe == "sharded" and kind != "embedding" else {}
        options |= photos.options(kind)
        options |= {"grids": dict(photos.HYBRID_GRIDS)} if options["recipe"] == "hybrid" else {}
        self.service.post("/v1/models", name=name, data=self._data(filed, kind), **options)
        self.expected.models[name] = Seen(population, kind=kind, ordered=filed)
        self._work(then_work)

    @rule(pick=picks, person=people, new=st.booleans(), misfiled=copies, then_work=st.booleans())
    def enrol(self, pick, person, new, misfiled, then_work, name=None):
        kind = self.expected.models[name := name or self._model(pick)].kind
        filed = _filed(kind, [person], misfiled[:1], range(4, 6) if new else range(4))
        if self._accepted(f"/v1/models/{name}/enrol", data=self._data(filed, kind)):
            self.expected.models[name].ordered = filed
        self._work(then_work)

    @rule(pick=picks, then_work=st.booleans())
    def convert(self, pick, then_work):
        name = self._model(pick)
        self._accepted(f"/v1/models/{name}/convert", confirm=False)
        self._work(then_work)
        self._accepted(f"/v1/models/{name}/convert", confirm=True)
        self._work(then_work)

    @rule(pick=picks, person=people, whole=st.booleans(), retrain=st.booleans(), then_work=st.booleans())
    def erase(self, pick, person, whole, retrain, then_work, name=None):
        name = name or self._model(pick)
        population = self.expected.models[name].population
        target = {"population": population} if whole else {"model": name}
        method = {"method": "retrain"} if retrain else {}
        held = any(person == identity for identity, _ in self.expected.models[name].filed)
        if answer := self._accepted("/v1/requests", identity_ids=[person], **target, **method):
            self._expect(answer, (population, person))
        assert answer or not held, "a request for somebody whom the model holds was refused"
        self._work(then_work)

    @rule(pick=picks, at=picks, whole=st.booleans(), then_work=st.booleans())
    def erase_a_photo(self, pick, at, whole, then_work):
        """By any path that it ever had, which may be one in another model's data."""
        name = self._model(pick)
        seen = self.expected.models[name]
        _, digest = self._one_of(sorted(seen.filed or seen.ordered), at)
        path = self._one_of(photos.names_of(self.service.root, digest), at)
        target = {"population": seen.population} if whole else {"model": name}
        if answer := self._accepted("/v1/requests", photos=[path], **target):
            # A photo's name stands for its one photo as an ID does for a person's.
            self.expected.published[seen.population, path] = self.expected.offered[path] = {digest}
            self._expect(answer, (seen.population, path))
            Checks.counts["request for a photo"] += 1
        assert answer or digest not in seen.photos, "a request for a photo that the model holds was refused"
        self._work(then_work)

    @rule(pick=picks, person=people, asks_again=mostly)
    def erase_and_back_up(self, pick, person, asks_again):
        self.erase(pick, person, whole=False, retrain=False, then_work=True)
        self.back_up()
        if asks_again:
            self.erase(pick, person, whole=False, retrain=True, then_work=True)

    @precondition(lambda self: self.expected.banned_subjects())
    @rule(pick=picks, returns=mostly, new=mostly)
    def consent(self, pick, returns, new):
        population, person = subject = self._one_of(sorted(self.expected.banned_subjects()), pick)
        if self._accepted("/v1/consents", population=population, identity_id=person, note="On file"):
            for asked in self.expected.asked.values():
                asked.consented |= asked.subject == subject
            if returns:
                erased_from = [each.model for each in self.expected.asked.values() if each.subject == subject]
                self.enrol(pick, person, new, [], then_work=True, name=self._one_of(erased_from, pick))

    @rule(pick=picks, person=people, new=mostly)
    def erase_and_return(self, pick, person, new):
        self.erase(pick, person, whole=True, retrain=False, then_work=True)
        if self.expected.banned_subjects():
            self.consent(pick, returns=True, new=new)

    @precondition(lambda self: self._waiting())
    @rule(pick=picks)
    def cancel_request(self, pick):
        self._accepted(f"/v1/requests/{self._one_of(self._waiting(), pick).id}/cancel")

    @precondition(
        lambda self: any(each["change"] or each["status"] == "training" for each in self.checks.states.values())
    )
    @rule(pick=picks)
    def cancel_change(self, pick):
        self._accepted(f"/v1/models/{self._model(pick)}/cancel")

    @precondition(lambda self: len(self._live()) > 1)
    @rule(pick=picks, then_work=st.booleans())
    def retire(self, pick, then_work):
        self._accepted(f"/v1/models/{self._model(pick)}/retire", confirm=True)
        self._work(then_work)

    @rule(person=people)
    def find(self, person):
        """Every model that has one of their photos is shown, under whatever ID it has it."""
        shown = {each["model"] for place in self.service.look_up(person) for each in place["models"] if each["held"]}
        theirs = {
            digest
            for (_, identity), digests in self.expected.published.items()
            if identity == person
            for digest in digests
        }
        for name in self._live():
            seen = self.expected.models[name]
            assert name in shown or seen.version != self.checks.states[name]["version"] or not theirs & seen.photos

    @precondition(lambda self: self.expected.asked)
    @rule(pick=picks)
    def ask_again(self, pick):
        asked = self._one_of(list(self.expected.asked.values()), pick)
        population, person = asked.subject
        named = {"identity_ids" if person in photos.PEOPLE else "photos": [person]}
        if answer := self._accepted("/v1/requests", population=population, **named):
            self._expect(answer, asked.subject)

    @precondition(lambda self: self.expected.asked)
    @rule(pick=picks)
    def extend_a_deadline(self, pick):
        asked = self._one_of(list(self.expected.asked.values()), pick)
        self._accepted(f"/v1/requests/{asked.id}/extend", months=1, reason="Many requests")

    # What operators do, and what happens to them

    @rule()
    def back_up(self):
        name = f"backup-{self.folders}"
        self.folders += 1
        try:
            self.service.back_up(name)
        except ExpungeError:
            assert any("missing from the store" in (each["error"] or "") for each in self.checks.read_models().values())
        else:
            self.backups.append(name)

    @rule(
        pick=picks,
        lost=st.sampled_from(["ledger", "store", "store", "both", "nothing", "home"]),
        then_work=st.booleans(),
    )
    def restore(self, pick, lost, then_work):
        service, backup = self.service, self._one_of([self.backups[0], *self.backups[-2:]], pick)
        # The dispatcher does this after every commit. Only a request waits for it before it is answered.
        service.service.journal.flush()
        service.service.ledger.engine.dispose()
        if lost in ("store", "both", "home"):
            shutil.rmtree(service.settings.home if lost == "home" else service.settings.store)
        restore(service.settings, service.folder / backup, ledger=lost != "store", store=lost != "ledger")
        try:
            service.restart()
        except ExpungeError as error:
            if lost != "home" or "replace-lost" not in str(error):
                raise
            replace_lost_key(Service.open(service.settings))
            service.restart()
        self.checks.restores += 1
        Checks.counts[f"restore after losing {lost}"] += 1
        self._work(then_work)

    @rule()
    def dispatch(self):
        """Purges, signs and offers jobs, but runs none."""
        self.service.tick()

    @rule()
    def rotate_the_key(self):
        rotate_key(self.service.service)

    @rule(**builds, pick=picks, asking=st.lists(st.tuples(picks, people, st.booleans()), min_size=1, max_size=3))
    def send_requests_during_a_training(self, pick, asking, **fields):
        if len(self._live()) < MAX_LIVE_MODELS:
            self.build(**fields, then_work=False)
        else:
            self.enrol(pick, asking[-1][1], True, fields["misfiled"], then_work=False)
        for at, person, whole in asking:
            self._during_a_job(at % 3, partial(self._ask_during_a_job, at, person, whole))
            self.checks.look()

    def _ask_during_a_job(self, pick, person, whole):
        Checks.counts["request during a job"] += 1
        self.erase(pick, person, whole, retrain=False, then_work=False)

    @precondition(lambda self: self._sharded())
    @rule(pick=picks, **upsets)
    def upset_a_healing(self, pick, first, second, stages, kills):
        """By a second request, or by the death of its worker."""
        name = self._one_of(self._sharded(), pick)
        self.erase(pick, first, whole=False, retrain=False, then_work=False, name=name)
        for _ in range(10):
            jobs = self.service.tick()
            self.checks.look()
            if self.checks.states[name]["pending_shards"] or not jobs:
                break
            run_job(self.service.service, jobs[0])
        Checks.counts["healing upset"] += bool(self.checks.states[name]["pending_shards"])
        asking = partial(self.erase, pick, second, whole=False, retrain=False, then_work=False, name=name)
        self._during_a_job(stages, _kill if kills else lambda: (asking(), self.service.tick()))

    def _sharded(self):
        return [name for name in self._live() if self.checks.states[name]["recipe"] == "sharded"]

    @rule(stages=st.integers(0, 4), pick=picks, person=people)
    def kill_a_worker(self, stages, pick, person):
        if not self._has_work():
            self.erase(pick, person, whole=True, retrain=False, then_work=False)
        self._during_a_job(stages, _kill)

    def _during_a_job(self, stages, act):
        """Runs the last job that waits, and acts once it has been through so many stages."""
        if not (jobs := self.service.tick() or self.service.tick()):
            return
        enter, entered = Stopwatch.enter, []

        def entering(stopwatch, stage):
            enter(stopwatch, stage)
            if stage not in entered:
                entered.append(stage)
                if len(entered) == stages + 1:
                    act()

        try:
            with patch.object(Stopwatch, "enter", entering):
                run_job(self.service.service, jobs[-1])
        except Killed:
            take_back(self.service.service, jobs[-1], worker_died=True)

    @precondition(lambda self: self._has_work())
    @rule(stage=st.sampled_from(sorted(API_STAGES)), after=st.booleans())
    def kill_the_api(self, stage, after):
        for job_id in self.service.tick()[:1]:
            run_job(self.service.service, job_id)
        original = getattr(*API_STAGES[stage])

        def killing(*arguments, **options):
            if after:
                original(*arguments, **options)
            Checks.counts["API killed"] += 1
            raise Killed

        with patch.object(*API_STAGES[stage], killing), suppress(Killed):
            self.service.tick()
        self.service.restart()

    @precondition(lambda self: self._has_work())
    @rule()
    def finish_everything(self):
        """With an admin who accepts every loss, and retires what cannot be restored, every request ends."""
        for _ in range(12):
            self._work()
            lost = [name for name, each in self.checks.states.items() if "retire the model" in (each["error"] or "")]
            stopped = [each for each in self.checks.requests() if each["status"] not in (*ENDED, "queued")]
            if not (lost or stopped):
                break
            for name in lost:
                self.service.post(f"/v1/models/{name}/retire", confirm=True)
            for request in stopped:
                self._decide(request)
        assert not self._waiting(), "a request never ends"
        assert not any(
            each["status"] == "training" or each["change"] or each["pending_shards"]
            for each in self.checks.states.values()
            if not self._is_held_back(each)
        )
        for model in self.service.settings.store.glob("models/*"):
            kept = [*model.glob("[!s]*"), *model.glob("shards/*")]
            assert len(kept) <= 1, "the store keeps more than a model's current version"

    def _is_held_back(self, state):
        """Its part of a request was cancelled, and the person is still banned."""
        return bool(self.expected.models[state["name"]].taken_in_banned) or (
            state["version"] and "served again" in " ".join(state["warnings"])
        )

    def _decide(self, request):
        path = f"/v1/requests/{request['id']}"
        if request["question"]:
            decision = "dismiss" if request["question"] in ("enrolled_twice", "near_copies") else "accept"
            accepted = self._accepted(f"{path}/review", decision=decision)
        elif "never held" in request["reason"]:
            accepted = self._accepted(f"{path}/cancel")
        else:
            assert "died" in request["reason"], request["reason"]
            accepted = self._accepted(f"{path}/retry")
        # Another request has certified them, and they have consented since.
        assert accepted or self._accepted(f"{path}/cancel")

    # The promises

    @invariant()
    def every_promise_holds(self):
        Checks.counts["steps"] += 1
        self.checks.look()

    # Helpers

    def _accepted(self, path, **body):
        response = self.service.http.post(path, json=body)
        assert response.status_code in (200, 201, 202, 409, 422), response.text
        return response.json() if response.is_success else None

    def _expect(self, answer, subject):
        known = frozenset(self.expected.published[subject])
        for part in answer["requests"] or [answer]:
            self.expected.asked[part["id"]] = Asked(part["id"], part["model"], subject, known)

    def _data(self, filed, kind):
        name = f"data-{self.folders}"
        self.folders += 1
        photos.write(self.service.root, name, filed, kind)
        for identity, digest in filed:
            self.expected.offered[identity].add(digest)
        return name

    def _work(self, wanted=True):
        """Every version is looked at as it appears."""
        for _ in range(60 * wanted):
            jobs = self.service.tick()
            self.checks.look()
            if not (jobs or self.service.tick()):
                return
            run_job(self.service.service, self.service.unclaimed[0])
        assert not wanted, "the work never ends"

    def _live(self):
        return sorted(name for name, each in self.checks.states.items() if each["status"] in ("training", "ready"))

    def _waiting(self):
        return [each for each in self.expected.asked.values() if each.status not in ENDED]

    def _has_work(self):
        busy = (each["progress"] or each["error"] for each in self.checks.states.values())
        return bool(self._waiting()) or any(busy)

    def _model(self, pick):
        """Mostly one that is in use."""
        return self._one_of((pick % 7 and self._live()) or sorted(self.expected.models), pick)

    @staticmethod
    def _one_of(choices, pick):
        return choices[pick % len(choices)]
