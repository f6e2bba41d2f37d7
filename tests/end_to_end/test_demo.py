def test_the_demo_certifies_rolls_back_and_certifies_again(install, tmp_path):
    demo = install().run("demo")
    assert demo.returncode == 0, demo.stdout + demo.stderr
    outcomes = [line.split(": ")[1] for line in demo.stdout.splitlines() if line.startswith("Request ")]
    assert outcomes == [*["certified (exact)"] * 3, "rolled_back", "certified (exact)", "certified (audited)"]
    assert demo.stdout.count("VERIFIED: level exact") == 4
    assert "VERIFIED: level exact, model lobby" in demo.stdout
    assert "VERIFIED: level audited, model street-signs" in demo.stdout
    assert not (tmp_path / "home").exists()
