"""ferryctl migrate, whose output ferryd must accept."""

import json
import subprocess

import pytest

from cluster import BUILD

WANTED = {"nics.traffic_class": "106", "nics.exclude": "mlx5_2, mlx5_3:1"}
FORMS = {
    "nccl.conf": "# ours\nNCCL_IB_TC=106\nNCCL_IB_HCA=^=mlx5_2,mlx5_3:1\n",
    "spaced": "  NCCL_IB_TC = 106  # lossless\n\nNCCL_IB_HCA = ^=mlx5_2,mlx5_3:1",
    "overridden": "NCCL_IB_TC=1\n#NCCL_IB_SL=2\nNCCL_IB_TC=0x6a\nNCCL_IB_HCA=^=mlx5_2,mlx5_3:1\n",
    "sh": "#!/bin/sh\nexport NCCL_IB_TC=106 NCCL_IB_HCA='^=mlx5_2,mlx5_3:1'\necho $NCCL_IB_SL\n",
    "mpirun": "mpirun -x NCCL_IB_TC=106 \\\n -x NCCL_IB_HCA=^=mlx5_2,mlx5_3:1 -x NCCL_IB_SL app\n",
    "tcl": "#%Module\nsetenv NCCL_IB_TC 106\nsetenv NCCL_IB_HCA ^=mlx5_2,mlx5_3:1\n",
    "lua": 'setenv("NCCL_IB_TC", "106")\nsetenv("NCCL_IB_HCA", "^=mlx5_2,mlx5_3:1")\n',
    "docker": 'ENV NCCL_IB_TC=106\nENV NCCL_IB_HCA "^=mlx5_2,mlx5_3:1"\n',
}


def migrate(*arguments, **options):
    return subprocess.run([BUILD / "client/ctl/ferryctl", "migrate", *arguments], text=True,
                          capture_output=True, **options)


def settings_in(done):
    assert done.returncode == 0, done.stderr
    return {each["setting"]: each["setting_value"] for each in json.loads(done.stdout)["settings"]}


def require_valid(text, tmp_path):
    (tmp_path / "ferryd.conf").write_text(text)
    subprocess.run([BUILD / "daemon/ferryd", "--check-config", "--config",
                    tmp_path / "ferryd.conf"], check=True)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_settings(form):
    assert settings_in(migrate("--json", "-", input=FORMS[form])) == WANTED


@pytest.mark.parametrize("encoding, line_end", [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"),
                                                ("cp1252", "\r")])
def test_as_people_save_it(tmp_path, encoding, line_end):
    (tmp_path / "site").write_text(FORMS["nccl.conf"] + "# caf\u00e9", encoding, newline=line_end)
    assert settings_in(migrate("--json", tmp_path / "site")) == WANTED


def test_the_environment_wins_over_nccls_file(tmp_path):
    (tmp_path / "nccl.conf").write_text(FORMS["nccl.conf"].replace("106", "1"))
    assert settings_in(migrate("--json", env={
        "NCCL_CONF_FILE": tmp_path / "nccl.conf", "NCCL_IB_TC": "106"})) == WANTED


def test_every_variable_is_accounted_for(tmp_path):
    site = {"NCCL_IB_SL": "3", "NCCL_IB_TIMEOUT": "22", "NCCL_IB_QPS_PER_CONNECTION": "4",
            "NCCL_IB_GID_INDEX": "3", "FI_PROVIDER": "efa", "NCCL_IB_FROB": "1\n[log]\nlevel=no",
            "NCCL_DEBUG": "INFO", "NCCL_IB_RETRY_CNT": "many"}
    env = site | {"NCCL_CONF_FILE": "/dev/null"}
    assert {fate: {each["variable"] for each in found}
            for fate, found in json.loads(migrate("--json", env=env).stdout).items()} == {
        "settings": {"NCCL_IB_SL", "NCCL_IB_TIMEOUT", "NCCL_IB_QPS_PER_CONNECTION"},
        "not_needed": {"NCCL_IB_GID_INDEX", "FI_PROVIDER"}, "no_equivalent": {"NCCL_IB_FROB"},
        "kept": {"NCCL_DEBUG", "NCCL_CONF_FILE"}, "not_understood": {"NCCL_IB_RETRY_CNT"}}
    done = migrate(env=env)
    assert done.returncode == 1 and "NCCL_IB_RETRY_CNT=many" in done.stderr
    assert all(name in done.stdout for name in site) and "\nservice_level = 3\n" in done.stdout
    require_valid(done.stdout, tmp_path)


@pytest.mark.parametrize("line", ["NCCL_IB_TC=256", "NCCL_IB_TC=$CLASS", "NCCL_IB_HCA=$(ls /sys)",
                                  "NCCL_IB_TC: 106", "NCCL_IB_HCA=" + "mlx5_1," * 100])
def test_what_it_cannot_understand_is_named(tmp_path, line):
    done = migrate("-", input=line)
    assert done.returncode == 1 and "NCCL_IB_" in done.stderr
    require_valid(done.stdout, tmp_path)


def test_a_missing_file():
    done = migrate("/missing")
    assert (done.returncode, done.stdout) == (1, "") and "/missing: No such file" in done.stderr
