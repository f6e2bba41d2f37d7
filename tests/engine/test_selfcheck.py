from worker.engine import selfcheck


def test_the_check_for_gpus_holds_on_this_device(capsys):
    assert selfcheck.main(["--cpu", "--image-size=32", "--steps=2"]) == 0
    assert capsys.readouterr().out.count("ok    ") == 8
