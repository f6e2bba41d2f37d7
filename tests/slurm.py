"""A real one-node Slurm on loopback, with its own munge."""

import getpass
import os
import secrets
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from expunge.local import free_port
from tests.servers import eventually, program, running, unavailable

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SelectType=select/cons_tres
ReturnToService=2
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=200000
PartitionName=main Nodes=ALL Default=YES State=UP
"""
# What a site without GPUs, and with little memory, would pass to sbatch.
SMALL_NODE = ("--gres=none", "--cpus-per-task=1", "--mem=2G")


@contextmanager
def slurm_cluster():
    """Yields the environment in which Slurm's commands reach this cluster, and no other."""
    munged, slurmctld, slurmd, sinfo = map(program, ("munged", "slurmctld", "slurmd", "sinfo"))
    if os.geteuid():
        unavailable("slurmd needs root")
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, host = Path(name), socket.gethostname().partition(".")[0]
        folder.chmod(0o755)
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        text = CONFIGURATION.format(host=host, ports=[free_port(), free_port()], user=getpass.getuser(), folder=folder)
        (folder / "slurm.conf").write_text(text)
        settings = {"SLURM_CONF": str(folder / "slurm.conf")}
        environment = os.environ | settings
        files = {"socket": "munge.socket", "key-file": "munge.key", "pid-file": "munge.pid", "seed-file": "munge.seed"}
        stack.enter_context(running([munged, "--foreground", *(f"--{k}={folder / v}" for k, v in files.items())]))
        eventually((folder / "munge.socket").exists, 20)
        for daemon in (slurmctld, slurmd):
            stack.enter_context(running([daemon, "-D"], environment))

        def ask(*command):
            return subprocess.run(command, env=environment, capture_output=True, text=True, check=False).stdout

        eventually(lambda: "idle" in ask(sinfo, "--noheader"), 40)
        try:
            yield settings
        finally:
            ask("scancel", "--partition=main")
            eventually(lambda: not ask("squeue", "--noheader"), 60)
