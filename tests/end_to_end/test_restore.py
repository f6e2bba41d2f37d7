"""Backup and restore in separate processes, which import only the modules that the commands need."""


def test_restore_command_replays_build_and_erasure_after_backup(install, connect, tmp_path):
    installation = install()
    backup_directory = str(tmp_path / "backup")
    with installation.serving() as (url, _), connect(installation, url) as client:
        client.add_model("before", data="faces", image_size=32)
        assert client.wait_for_model("before").status == "ready"
        backup = installation.run("backup", backup_directory)
        assert backup.returncode == 0, backup.stderr
        client.add_model("after", data="faces", image_size=32)
        assert client.wait_for_model("after").status == "ready"
        request = client.submit("before", ["person-003"])
        assert client.wait(request.id).status == "certified"
        expected_hashes = {name: client.model(name).sha256 for name in ("before", "after")}

    restore = installation.run("restore", backup_directory, "--no-store")
    assert restore.returncode == 0, restore.stderr

    with installation.serving() as (url, _), connect(installation, url) as client:
        assert {name: client.model(name).sha256 for name in expected_hashes} == expected_hashes
        assert client.request(request.id).status == "certified"

    # The backup's store predates the erasure, so the service must repeat it.
    restore = installation.run("restore", backup_directory)
    assert restore.returncode == 0, restore.stderr
    with installation.serving() as (url, _), connect(installation, url) as client:
        assert client.wait_for_model("before").status == "ready"
        assert client.model("before").sha256 == expected_hashes["before"]
