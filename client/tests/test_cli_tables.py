import json

from harness.deployments.deployment import make_unique_name


def test_sessions_and_executions_print_tables_and_json(deployment):
    name = make_unique_name()
    create_result = deployment.run_cli("sessions", "create", name, "--idle-timeout", "5m", "-o", "json", check=True)
    assert json.loads(create_result.stdout)["idle_timeout_seconds"] == 300
    execution = deployment.client.run(name, r"print('a\x1b[2Jb'); 1 / 0")

    header, *rows = (line.split() for line in deployment.run_cli("sessions").stdout.splitlines())
    assert header[:4] == ["NAME", "PROFILE", "OWNER", "PHASE"]
    assert [name, "default", "admin", "Idle"] in [row[:4] for row in rows]
    executions = json.loads(deployment.run_cli("executions", "--session", name, "-o", "json").stdout)
    assert [(row["id"], row["phase"]) for row in executions] == [(execution.id, "Failed")]
    details = deployment.run_cli("executions", "get", execution.id).stdout
    assert "ZeroDivisionError" in details
    assert "\x1b" not in details
    assert "Deleted" in deployment.run_cli("sessions", "delete", name).stdout


def test_exit_code_distinguishes_usage_errors_from_api_errors(deployment):
    assert deployment.run_cli("sessions", "create", "--idle-timeout", "soon").returncode == 2
    api_error = deployment.run_cli("sessions", "get", "absent")
    assert (api_error.returncode, api_error.stderr) == (
        4,
        'kernelyard: There is no session "absent" in this workspace.\n',
    )
    setting_error = deployment.run_cli("sessions", env=deployment.environment | {"KERNELYARD_TOKEN": ""})
    assert (setting_error.returncode, "KERNELYARD_TOKEN is not set" in setting_error.stderr) == (4, True)
