"""What is checked after each step: that the service agrees with the expectations, and keeps its promises."""

from collections import Counter
from typing import ClassVar

import pandas as pd

from expunge.errors import NotVerifiedError
from tests.harness import sha256
from tests.machine import photos
from tests.machine.expectations import Asked
from worker.engine.models.backbones import state_digest
from worker.engine.models.weights import load_network

ENDED = ("certified", "not_held", "cancelled")


class Checks:
    counts: ClassVar = Counter()
    """How often each thing happened, over all runs."""

    def __init__(self, service, expected):
        self.service, self.expected = service, expected
        self.trained_on, self.checked, self.states = {}, set(), {}
        self.restores = 0

    def recording(self, train):
        def recorded(card, public, given, *rest):
            network = train(card, public, given, *rest)
            self.trained_on[state_digest(network.backbone.trunk.state_dict())] = set(given.table["digest"])
            return network

        return recorded

    def of_experts(self, train_expert):
        def recorded(shard, *rest):
            trained = train_expert(shard, *rest)
            self.trained_on[state_digest(trained.state)] = set(shard.table["digest"])
            return trained

        return recorded

    def look(self):
        self.states = self.read_models()
        self._follow_requests()
        for name, state in self.states.items():
            assert "worker failed" not in (state["error"] or ""), state["error"]
            self._follow_version(name, state)
            self._check_unpublished_shards(name, state)
            self._check_what_is_served(name, state)

    def _follow_requests(self):
        listed = {each["id"]: each for each in self.requests()}
        assert listed.keys() >= self.expected.asked.keys(), "an accepted request was lost"
        for asked in self.expected.asked.values():
            now = listed[asked.id]
            if asked.status in ENDED:
                assert (now["status"], now["certificate_id"]) == (asked.status, asked.certificate_id)
            elif now["status"] == "certified":
                self.counts[f"certified {now['level']}"] += 1
                self.counts[f"certified for {self.expected.models[asked.model].kind}"] += 1
                self.expected.models[asked.model].erased |= asked.photos
            asked.status, asked.certificate_id = now["status"], now["certificate_id"]
        for part in listed.values():
            if part["id"] not in self.expected.asked:
                first = next(
                    each
                    for each in listed.values()
                    if part["parent_id"] in (each["id"], each["parent_id"]) and each["id"] in self.expected.asked
                )
                origin = self.expected.asked[first["id"]]
                self.expected.asked[part["id"]] = Asked(part["id"], part["model"], origin.subject, origin.photos)
                self.counts["request carried over"] += 1

    def _follow_version(self, name, state):
        seen = self.expected.models[name]
        if state["version"] in (None, seen.version) or state["status"] == "retired":
            return
        if not (roster := self.service.version_folder(name) / "roster.parquet").exists():
            return
        filed = frozenset(pd.read_parquet(roster)[["identity", "digest"]].itertuples(index=False, name=None))
        cause = self.service.http.get(f"/v1/models/{name}/versions").json()["items"][0]["cause"]
        added = filed - seen.filed
        self.counts[f"version by {cause}"] += 1
        if cause in ("build", "enrol"):
            assert added <= seen.ordered, "a model took in a photo that was not in its data"
            assert self.expected.beyond_doubt(seen.ordered) <= filed, "a photo was left out for no reason"
            seen.taken_in_banned |= self.expected.banned_in(seen.population, added)
            seen.erased -= {digest for _, digest in added - seen.taken_in_banned}
        else:
            assert not added, f"photos came back by {cause}"
        seen.version, seen.filed = state["version"], filed
        seen.in_weights = seen.in_weights | seen.photos
        for identity, digest in filed:
            self.expected.published[seen.population, identity].add(digest)

    def _check_unpublished_shards(self, name, state):
        seen = self.expected.models[name]
        if state["recipe"] == "sharded" and state["version"]:
            # An enrolment may be bringing back somebody who has consented.
            consented = [each.photos for each in self.expected.asked.values() if each.consented]
            erased = seen.erased.difference(*consented)
            for file in self.service.version_folder(name).parents[1].glob("shards/*/*/photos.parquet"):
                assert erased.isdisjoint(pd.read_parquet(file)["digest"]), "a shard outlived a certificate"

    def _check_what_is_served(self, name, state):
        seen = self.expected.models[name]
        seen.taken_in_banned = self.expected.banned_in(seen.population, seen.taken_in_banned & seen.filed)
        if state["status"] in ("retired", "failed"):
            return
        certified = [each for each in self.expected.asked.values() if each.model == name and each.certificate_id]
        situation = (
            name,
            state["version"],
            state["status"],
            state["error"],
            len(certified),
            self.counts["API killed"],
            self.restores,
            frozenset(seen.taken_in_banned),
        )
        if situation in self.checked:
            return
        self.checked.add(situation)
        if (served := self.service.http.get(f"/v1/models/{name}/weights")).status_code != 200:
            assert state["status"] == "training" or state["error"] or self.service.tick(), served.text
            return
        assert sha256(served.content) == state["sha256"]
        assert not seen.taken_in_banned, "a model is served that took in a banned photo"
        assert not seen.erased & seen.photos, "a model serves a photo that was erased from it"
        (file := self.service.folder / "served").write_bytes(served.content)
        network = load_network(file)
        if network.card.recipe == "finetune":
            in_weights = self.trained_on[state_digest(network.backbone.trunk.state_dict())]
        else:
            in_weights = self._check_exact(state, seen, network)
        traces = in_weights - seen.photos
        assert traces <= seen.in_weights, "a model serves traces that it was rid of"
        seen.in_weights = in_weights
        for asked in certified:
            self.counts[f"certificate checked for {network.card.recipe}"] += 1
            self._check_certificate(asked, seen, served.content, in_weights, network.card.labels)

    def _check_exact(self, state, seen, network):
        """Returns the photos in its weights."""
        card, experts = network.card, network.backbone.experts.values()
        if not state["pending_shards"]:
            assert state["sha256"] == photos.exact_sha256(seen.filed, card.grids, seen.kind, card.recipe)
        for expert in experts:
            assert self.trained_on[state_digest(expert.state_dict())] <= seen.photos, "an expert saw what has gone"
        return seen.photos

    def _check_certificate(self, asked, seen, weights, in_weights, labels):
        try:
            level = self.service.verify(self.service.bundle({"id": asked.id}), weights).certificate["level"]
        except NotVerifiedError as error:
            # A version's link is signed a moment after it is promoted.
            assert ("enrolled again" in str(error) and asked.consented) or "fetch the bundle again" in str(error), error
            return
        self.counts["certificate verified"] += 1
        assert not asked.photos & seen.photos, "a certificate vouches for a version that holds the person"
        assert asked.subject[0] != seen.population or asked.subject[1] not in labels
        assert level != "exact" or not asked.photos & in_weights, "an exact certificate vouches for their traces"

    def read_models(self):
        return {each["name"]: each for each in self.service.http.get("/v1/models?limit=500").json()["items"]}

    def requests(self):
        return self.service.http.get("/v1/requests?limit=500").json()["items"]
