import os
import subprocess
import sys
import uuid
from contextlib import ExitStack

import pytest

from expunge.errors import ExpungeError
from tests.servers import program, unavailable
from worker.engine.gpu_claim import LOCK_DIRECTORY_VARIABLE, claim_gpu

CLAIM_SCRIPT = """
import sys
from worker.engine.gpu_claim import claim_gpu
print(claim_gpu(sys.argv[1:])[0], flush=True)
sys.stdin.read()
"""


@pytest.fixture
def gpu_uuids():
    return [uuid.uuid4().hex for _ in range(3)]


@pytest.mark.parametrize("use_lock_files", [False, True])
def test_claims_are_balanced_and_a_released_gpu_is_reused(gpu_uuids, use_lock_files, tmp_path, monkeypatch):
    if use_lock_files:
        monkeypatch.setenv(LOCK_DIRECTORY_VARIABLE, str(tmp_path))
    indices, descriptors = map(list, zip(*(claim_gpu(gpu_uuids) for _ in range(5)), strict=True))
    assert indices == [0, 1, 2, 0, 1]
    os.close(descriptors[1])
    index, descriptors[1] = claim_gpu(gpu_uuids)
    assert index == 1
    for descriptor in descriptors:
        os.close(descriptor)


def test_processes_in_separate_network_namespaces_claim_different_gpus(gpu_uuids, tmp_path, monkeypatch):
    unshare_command = [program("unshare"), "--map-root-user", "--net"]
    if subprocess.run([*unshare_command, "true"], check=False).returncode:
        unavailable("this account cannot create a network namespace")
    monkeypatch.setenv(LOCK_DIRECTORY_VARIABLE, str(tmp_path))
    with ExitStack() as stack:

        def start_replica():
            command = [*unshare_command, sys.executable, "-c", CLAIM_SCRIPT, *gpu_uuids]
            return stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))

        replicas = [start_replica() for _ in gpu_uuids]
        replicas_by_index = {int(replica.stdout.readline()): replica for replica in replicas}
        assert sorted(replicas_by_index) == [0, 1, 2]
        replicas_by_index[1].kill()
        replicas_by_index[1].wait()
        assert int(start_replica().stdout.readline()) == 1


def test_a_missing_lock_directory_is_reported_with_its_variable(gpu_uuids, tmp_path, monkeypatch):
    monkeypatch.setenv(LOCK_DIRECTORY_VARIABLE, str(tmp_path / "missing"))
    with pytest.raises(ExpungeError, match=LOCK_DIRECTORY_VARIABLE):
        claim_gpu(gpu_uuids)
