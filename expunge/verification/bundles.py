"""Checks a bundle offline. It trusts nothing but the public key that it is given."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from expunge.errors import NotVerifiedError
from expunge.files import sha256_of_file
from expunge.verification.checkpoints import Checkpoint
from expunge.verification.commitments import commitment
from expunge.verification.envelopes import Json, keys_around, opened, public_key_from, statement_sha256
from expunge.verification.formats import BUNDLE_FORMAT, CERTIFICATE_TYPE, VERSION_TYPE
from expunge.verification.log import check_inclusion

MAX_BUNDLE_BYTES = 256 * 2**20


@dataclass
class Report:
    certificate: Json
    """The signed predicate."""
    checked: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)


@contextmanager
def open_bundle(bundle: Path) -> Iterator[Json]:
    """Yield the fields of `bundle`. A missing or malformed field in the block raises `NotVerifiedError`."""
    if bundle.stat().st_size > MAX_BUNDLE_BYTES:
        raise NotVerifiedError("The file is too large to be a bundle.")
    try:
        fields = json.loads(bundle.read_bytes(), object_pairs_hook=_without_repeats)
        if fields["format"] not in range(1, BUNDLE_FORMAT + 1):
            raise NotVerifiedError(f"The bundle has format {fields['format']!r}. Upgrade Expunge to read it.")
        yield fields
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise NotVerifiedError(f"The file is not a whole certificate bundle ({error!r}). Fetch it again.") from error


def verify(bundle: Path, key: Path, *, weights: Path | None = None, subject: tuple[str, str] | None = None) -> Report:
    """`subject` is an ID or a photo's name, and its salt. Raises unless all that was given holds."""
    public_key = read_public_key(key)
    with open_bundle(bundle) as fields:
        keys = keys_around(public_key, fields["key_handovers"])
        chain = _signed_chain(fields, keys)
        # By the newest key alone, so that whoever has stolen a retired one still cannot make a bundle.
        checkpoint = Checkpoint.verified(fields["log"]["checkpoint"], keys[-1])
        check_inclusion(fields["log"], statement_sha256(fields["envelope"]), checkpoint, "the certificate")
        unproved = len(chain) - 1 - _proved_links(fields, checkpoint, keys[-1])
        chain = chain[: len(chain) - unproved]

    signer = "this key" if len(keys) == 1 else "this key or one that signed handovers tie to it"
    report = Report(chain[0]["predicate"], checked=[f"The certificate is signed by {signer}, and unchanged."])
    report.checked.append(f"It is entry {fields['log']['position']} of a signed log of {checkpoint.size} entries.")
    if len(chain) > 1:
        report.checked.append(f"Its signed chain leads on to version {chain[-1]['predicate']['model']['version']}.")
    if unproved:
        report.not_checked.append(
            f"The last {unproved} later versions, which a retired key could have added. Fetch the bundle again."
        )
    if weights:
        report.checked.append(_check_weights(chain, weights))
    else:
        report.not_checked.append("Which weights it is about. Give --weights to check a file.")
    report.not_checked.append("That the log is the one that others see. `expunge log verify` checks that.")
    if subject is None:
        report.not_checked.append("Whom it is about. Give --subject and --salt to check a person or a photo.")
    elif commitment(*subject) in {each["commitment"] for each in report.certificate["subjects"]}:
        kind = "photo" if report.certificate["request"].get("task") == "photo" else "subject"
        report.checked.append(f"It is about this {kind}.")
    else:
        raise NotVerifiedError("The certificate is not about this subject, or the salt is not theirs.")
    report.not_checked.append("That the key is the operator's, and the audit's figures, which are the signer's word.")
    return report


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    # A repeated key could show a reader one value while another is verified.
    if len(fields := dict(pairs)) != len(pairs):
        raise ValueError("a key is repeated")
    return fields


def read_public_key(path: Path) -> Ed25519PublicKey:
    return public_key_from(path.read_bytes())


def _signed_chain(bundle: Json, keys: list[Ed25519PublicKey]) -> list[Json]:
    """The certificate's statement, and then that of each later version."""
    chain = [opened(bundle["envelope"], keys, CERTIFICATE_TYPE)]
    if bundle["statement"] != chain[0]:
        raise NotVerifiedError("The readable statement differs from the signed one.")
    for envelope in bundle["later_versions"]:
        link = opened(envelope, keys, VERSION_TYPE)
        earlier, later = chain[-1]["predicate"]["model"], link["predicate"]["model"]
        parent = {"version": earlier["version"], "sha256": get_weights_sha256(chain[-1])}
        if later["id"] != earlier["id"] or later["parent"] != parent:
            raise NotVerifiedError(f"The chain of versions is broken after version {earlier['version']}.")
        chain.append(link)
    return chain


def _proved_links(bundle: Json, checkpoint: Checkpoint, newest: Ed25519PublicKey) -> int:
    """How many of the later versions count, from the first on."""
    links = bundle["later_versions"]
    if bundle["format"] > 1:
        for envelope, proof in zip(links, bundle["later_version_proofs"], strict=True):
            check_inclusion(proof, statement_sha256(envelope), checkpoint, "a later version")
        return len(links)
    # Format 1 has no proofs for them, so nothing shows that a retired key signed while it was still in use.
    for count, envelope in enumerate(links):
        try:
            opened(envelope, [newest], VERSION_TYPE)
        except NotVerifiedError:
            return count
    return len(links)


def get_weights_sha256(statement: Json) -> str:
    return str(statement["subject"][0]["digest"]["sha256"])


def _check_weights(chain: list[Json], weights: Path) -> str:
    digest = sha256_of_file(weights)
    subjects, returned_in = {each["commitment"] for each in chain[0]["predicate"]["subjects"]}, None
    withdrawals = [each for link in chain if (each := link["predicate"].get("withdrawn"))]
    withdrawn = {
        number for each in withdrawals if subjects.intersection(each["subjects"]) for number in each["versions"]
    }
    if any(
        get_weights_sha256(link) == digest and link["predicate"]["model"]["version"] in withdrawn for link in chain[1:]
    ):
        raise NotVerifiedError("These weights were withdrawn: a restore had brought a subject's photo back into them.")
    for link in chain:
        model = link["predicate"]["model"]
        if returned_in is None and subjects.intersection(link["predicate"].get("readmitted", [])):
            returned_in = model["version"]
        if get_weights_sha256(link) == digest and not model["retired"]:
            if returned_in:
                raise NotVerifiedError(
                    f"A subject consented to be enrolled again in version {returned_in}, before these weights."
                )
            relation = "the certified one" if link is chain[0] else "which descends from the certified one"
            return f"The weights are version {model['version']}, {relation}."
    raise NotVerifiedError(
        "The weights are neither the certified version nor a later one in this bundle. If they are newer than the "
        "bundle, fetch the bundle again. To check an export, give it as --export, beside its --weights."
    )
