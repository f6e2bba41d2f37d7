import subprocess
import sys
from pathlib import Path

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_schemathesis_finds_no_server_error_or_breach_of_the_schema(service, install, tmp_path):
    service.add("door")
    service.erase("person-001", model="door")
    with install(data_root=service.root, embedded_workers=0).serving() as (url, _):
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json", f"--checks={CHECKS}"]
        command += ["--header", f"Authorization: Bearer {service.tokens['admin']}", "--seed=1", "--max-examples=10"]
        # These two take URLs, and would have the service look up and call hosts that were made up.
        command += ["--exclude-operation-id-regex=^(create_webhook|create_dsr)", "--phases=examples,coverage,fuzzing"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-6000:]
