"""`off` as the value of a variable that names a folder."""

import pytest
from command import PINION
from diagnoses import Diagnosis
from jobs import pinion, program, run


@pytest.mark.only_on("mpich")
def test_a_job_writes_only_the_folder_that_is_named(job, host, tmp_path):
    for variables in pinion(trace="off"), pinion(stats="No", trace="stats"):
        result = job(2, variables, program(host, "ring.c"))
        result.assert_clean()
        assert result.total("bytes_sent_shm") > 0
        assert [path.name for path in tmp_path.iterdir()] == ["stats"]


@pytest.mark.parametrize("flag, variable", [("off", "0"), ("./off", "on")])
def test_run_makes_a_path_only_of_a_folder(tmp_path, flag, variable):
    result = run([PINION, "run", "--stats", flag, "--", "printenv", "PINION_STATS", "PINION_TRACE"],
                 tmp_path, {"PINION_TRACE": variable})
    prefix = "" if flag == "off" else f"{tmp_path}/"
    assert result.out.split() == [prefix + flag, prefix + variable]


def test_doctor_tries_no_folder(tmp_path):
    (tmp_path / "off").touch()  # No folder can be made there.
    off, folder = (Diagnosis(run([PINION, "doctor", "--json"], tmp_path, {"PINION_STATS": value}))
                   for value in ("off", "./off"))
    off.expect("variables", "ok", "PINION_STATS=off")
    folder.expect(("variables", "PINION_STATS"), "failed", "cannot write in")
