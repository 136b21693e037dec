import json
import os
import subprocess
import sys


def test_token_is_created_on_an_empty_database_then_listed_and_revoked(store_settings):
    def run_token_command(*arguments):
        environment = os.environ | {"KERNELYARD_DATABASE_URL": store_settings.database_url.get_secret_value()}
        command = [sys.executable, "-m", "kernelyard", "token", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout

    [secret] = run_token_command(
        "create", "ci", "--workspace", "a", "--workspace", "b", "--expires", "30d"
    ).splitlines()
    assert secret.startswith("ky_")
    [created_token] = json.loads(run_token_command("list", "-o", "json"))
    assert (created_token["subject"], created_token["role"], created_token["workspaces"]) == (
        "ci",
        "member",
        ["a", "b"],
    )
    assert created_token["expires_at"] > created_token["created_at"]

    run_token_command("revoke", created_token["id"])
    [revoked_token] = json.loads(listing := run_token_command("list", "-o", "json"))
    assert revoked_token["revoked_at"]
    assert secret not in listing
