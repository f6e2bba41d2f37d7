import json
import os
import shutil
import signal
import stat
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from typer.testing import CliRunner

from expunge.cli.main import cli
from expunge.errors import RefusedError
from tests.harness import SMALL
from tests.servers import children, eventually, needs_proc


def test_the_whole_trip_by_commands_leaves_no_trace_in_the_home_folder_or_the_log(install, faces, tmp_path):
    server = install()
    token = server.run("token", "create", "--role", "admin").stdout
    assert len(token.split()) == 1
    old, new, bundle, key = (str(tmp_path / name) for name in ("old", "new", "bundle", "key"))
    with server.serving() as (url, _):
        run = install(url=url, token=token).run
        added = run("model", "add", "door", "--data", "faces", "--image-size", "48")
        assert (added.returncode, "ready" in added.stdout) == (0, True), added.stderr
        run("model", "weights", "door", "-o", old)
        typo = run("request", "submit", "door", "[red]nobody")
        assert (typo.returncode, "'[red]nobody'" in typo.stderr, "Traceback" in typo.stderr) == (1, True, False)
        request = json.loads(run("request", "submit", "door", "person-003", "--json").stdout)
        assert run("request", "wait", request["id"]).returncode == 0
        run("request", "certificate", request["id"], "-o", bundle, "--key", key)
        run("model", "weights", "door", "-o", new)

    subject = ("--subject", "person-003", "--salt", request["salts"]["person-003"])
    assert run("verify", bundle, "--key", key, "--weights", new, *subject).returncode == 0
    assert "NOT VERIFIED" in run("verify", bundle, "--key", key, "--weights", old).stderr
    assert run("verify", bundle, "--key", key, "--subject", "person-003").returncode == 1

    photos = [str(faces / f"person-00{number}/00.jpg") for number in (5, 3)]
    kept, erased = json.loads(run("predict", "--weights", new, "--json", *photos).stdout)
    assert kept["label"] == "person-005"
    assert erased["label"] != "person-003"
    assert 0 < erased["confidence"] <= kept["confidence"] <= 1

    old_head = Path(old).read_bytes()[-4096:]
    for path in (*(tmp_path / "home").rglob("*"), tmp_path / "home"):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
        if path.is_file():
            assert b"person-003" not in path.read_bytes()
            assert old_head not in path.read_bytes()
    assert "person-003" not in server.log.read_text()


@needs_proc
def test_embedded_work_survives_kill_9_of_its_worker_and_of_the_server(install, connect):
    server = install(lease_seconds=3)
    with server.serving() as (url, process), connect(server, url) as client:
        client.add_model("door", data="faces", recipe="finetune", epochs=10, **SMALL)
        eventually(lambda: client.model("door").progress.stage == "training")
        os.kill(children(process)[0], signal.SIGKILL)
        assert client.wait_for_model("door").status == "ready"
        request = client.submit("door", ["person-001"])
        eventually(lambda: client.request(request.id).progress.stage == "training")
        (worker,) = children(process)
        process.kill()
        command_line = Path(f"/proc/{worker}/cmdline")
        eventually(lambda: not command_line.exists() or not command_line.read_bytes(), 10)
    with server.serving() as (url, _), connect(server, url) as client:
        assert client.wait(request.id).status == "certified"
        assert client.model("door").version == 2


def test_the_commands_for_daily_work(install, faces, tmp_path):
    data = shutil.copytree(faces, tmp_path / "data/staff")
    (tmp_path / "data/new").mkdir()
    shutil.copytree(data / "person-005", tmp_path / "data/new/person-005")
    (tmp_path / "rows.csv").write_text("identity_id,received_at\nperson-005,2025-01-31\nnobody,\n")
    server = install(tmp_path / "data")
    token = server.run("token", "create", "--role", "admin", "--name", "Office").stdout
    with server.serving() as (url, _):

        def run(command, status=0, answer=None):
            environment = {**server.settings, "EXPUNGE_URL": url, "EXPUNGE_TOKEN": token}
            result = CliRunner().invoke(cli, command, answer, environment, catch_exceptions=False)
            assert result.exit_code == status, result.output
            return result.stdout

        def read(command):
            return json.loads(run(f"{command} --json"))

        assert (run("model list"), read("model list")) == ("", [])
        run("model add door --data staff --image-size 48 --recipe finetune --epochs 1")
        run(f"model weights door -o {tmp_path}/weights")
        assert run("model list") == "door\tready\tidentity\tfinetune\tstaff\tversion 1\n"
        assert [each["sha256"] for each in read("model list")] == [read("model show door")["sha256"]]
        owed = json.loads(
            run("request submit door person-003 --method drop_rows --received-at 2025-01-31 --wait --json", 1)
        )
        assert run("request list --overdue") == f"2025-02-28\t{owed['id']}\tdoor\t{owed['status']}\n"
        assert [(each["id"], each["due_on"]) for each in read("request list")] == [(owed["id"], "2025-02-28")]
        assert "Due on 2025-04-30" in run(
            f"request extend {owed['id']} --months 2 --reason Busy --notified-at 2025-02-01"
        )
        assert "cancelled" in run(f"request cancel {owed['id']}")

        assert "Identity accuracy" in run("model convert door", 1, answer="n")
        assert "(exact): ready" in run("model convert door", answer="y")
        assert "1 would be accepted" in run(f"request import staff {tmp_path}/rows.csv --population --preview", 1)
        assert run("request search --id person-005") == ""
        rows = json.loads(run(f"request import staff {tmp_path}/rows.csv --population --json", 1))
        assert "certified" in run(f"request wait {rows['accepted'][0]['id']}")
        run(f"request certificate {rows['accepted'][0]['id']} --pdf {tmp_path}/pdf")
        assert (tmp_path / "pdf").read_bytes().startswith(b"%PDF")
        whole = rows["accepted"][0]["id"]
        assert (
            run("request search --id person-005 --model door")
            == f"2025-02-28\t{whole}\tpopulation staff\tcertified\t\n"
        )
        assert [each["id"] for each in read(f"request search {owed['id'][:8]}")] == [owed["id"]]
        assert [each["id"] for each in read("request list --grouped --level exact --before 2025-02-01")] == [whole]
        assert (len(read("request list --all")), read("request list")) == (2, [])
        assert read("certificate list --id person-005") == read("certificate list --model door --level exact") != []
        assert run("certificate list --before 2025-01-01") == ""
        assert run(f"request checklist {whole} --done source_files").startswith("done\tsource_files")
        assert "door: erased in version 3" in run("person find person-005")
        assert run("model holders door") == "Office\tversion 1\tmust replace\n"
        assert [(each["name"], each["must_replace"]) for each in read("model holders door")] == [("Office", True)]
        assert read("person find person-005")[0]["models"][0]["erased_in_version"] == 3
        assert read("person find nobody") == []
        saved = read(f"request certificate {rows['accepted'][0]['id']} -o {tmp_path}/bundle --key {tmp_path}/key")
        assert read(f"verify {tmp_path}/bundle --key {tmp_path}/key")["certificate"] == saved["statement"]["predicate"]
        log = read(f"log verify --key {tmp_path}/key --save {tmp_path}/kept")
        assert log == {"verified": True, "entries": 5, "extends_checkpoint": None}
        assert read(f"log verify --key {tmp_path}/key --checkpoint {tmp_path}/kept")["extends_checkpoint"]
        assert [each["name"] for each in read("log actions --last 1")] == ["Office"]
        assert [(each["name"], "sha256" in each) for each in read("token list")] == [("Office", False)]
        assert {each["part"]: each["verdict"] for each in read("doctor")}["ledger"] == "ok"
        run("person consent staff person-005 --note Form")
        assert "12 identities" in run("model enrol door --data new")

        run(f"token revoke {run('token list').split()[0]}")
        with pytest.raises(RefusedError, match="valid bearer token"):
            run("model show door")


def test_a_command_waits_for_a_service_that_is_still_starting():
    asked = threading.Event()

    class Empty(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.set()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"items": [], "next": null}')

    with HTTPServer(("127.0.0.1", 0), Empty, bind_and_activate=False) as server:
        server.server_bind()
        late = threading.Timer(1.5, lambda: (server.server_activate(), server.handle_request()))
        late.daemon = True
        late.start()
        options = [f"--url=http://127.0.0.1:{server.server_port}", "--token=any"]
        assert CliRunner().invoke(cli, ["log", *options, "actions"]).exit_code == 0
    assert asked.is_set()
