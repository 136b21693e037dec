"""Sessions and executions that are managed with kubectl, and the mirrors of those that the API created."""

import json

from harness.deployments.deployment import make_unique_name
from harness.polling import wait_until

LONG_RUNNING_CODE = "import time; time.sleep(600)"


def list_mirrors(deployment, session):
    listing = deployment.kubectl("get", "executions", "-l", f"kernelyard.dev/session={session}", "-o", "json")
    return {item["spec"]["mirrorOf"]: item for item in json.loads(listing)["items"]}


def test_api_and_kubectl_use_the_same_kernel(deployment, session):
    assert deployment.client.run(session, "x = 21").phase == "Completed"
    name = deployment.apply("Execution", make_unique_name(), session=session, code="x * 2")

    deployment.kubectl("wait", "--for=condition=Ready", f"execution/{name}", "--timeout=60s")
    assert deployment.wait_for_status("execution", name, phase="Completed")["output"] == "42\n"
    assert deployment.wait_for_status("runtimesession", session, phase="Idle")["generation"] == 1

    deployment.kubectl("delete", "runtimesession", session)
    assert deployment.http.get(f"/sessions/{session}").status_code == 404
    assert not deployment.run_sql(
        "select from volumes v join sessions s on volume_id = v.id where name = $1 and gone_at is null", session
    )


def test_reapplied_executions_run_once_and_in_order(deployment):
    session = make_unique_name()
    manifests = [
        deployment.build_manifest("Execution", f"{session}-{letter}", session=session, code=code)
        for letter, code in zip("zyx", ("log = [1]", "log.append(2)", "log.append(3); log"), strict=True)
    ]
    deployment.cluster.apply(*manifests)
    deployment.wait_for_status("execution", f"{session}-x", phase="Queued", reason="SessionNotFound")
    deployment.apply("RuntimeSession", session)
    deployment.kubectl("wait", "--for=condition=Ready", f"kys/{session}", "--timeout=60s")
    first_status = deployment.wait_for_status("execution", f"{session}-x", phase="Completed")

    deployment.cluster.apply(*manifests)
    deployment.kubectl("delete", "kyx", *(manifest["metadata"]["name"] for manifest in manifests))
    deployment.cluster.apply(*manifests)

    reapplied_status = deployment.wait_for_status("execution", f"{session}-x", phase="Completed")
    assert (reapplied_status["id"], reapplied_status["output"]) == (first_status["id"], "[1, 2, 3]\n")
    assert deployment.client.run(session, "log").text == "[1, 2, 3]\n"

    deployment.kubectl("delete", "kyx", f"{session}-x")
    deployment.apply("Execution", f"{session}-x", session=session, code="log.clear()")
    assert (
        "new name"
        in deployment.wait_for_status("execution", f"{session}-x", phase="Failed", reason="CodeDiffers")["message"]
    )
    assert deployment.client.run(session, "len(log)").text == "3\n"
    assert "The kernel of generation 1 is ready" in deployment.kubectl("describe", "kys", session)
    deployment.kubectl("delete", "kys", session)


def test_deletion_spec_cancel_and_timeout_each_end_an_execution(deployment, session):
    deleted_name = deployment.apply("Execution", make_unique_name(), session=session, code=LONG_RUNNING_CODE)
    execution_id = deployment.wait_for_status("execution", deleted_name, phase="Running")["id"]
    queued = deployment.apply("Execution", make_unique_name(), session=session, code="ran = True")
    assert "behind 1" in deployment.wait_for_status("execution", queued, reason="InQueue")["message"]

    deployment.apply("Execution", queued, session=session, code="ran = True", cancel=True)
    deployment.wait_for_status("execution", queued, phase="Cancelled")
    deployment.kubectl("delete", "execution", deleted_name)

    assert deployment.client.get_execution(execution_id).phase == "Cancelled"
    timed_out_name = deployment.apply(
        "Execution",
        make_unique_name(),
        session=session,
        code=f"print('ran' in dir()); {LONG_RUNNING_CODE}",
        timeout="1s",
    )
    deployment.kubectl("wait", "--for=condition=Finished", f"execution/{timed_out_name}", "--timeout=60s")
    assert deployment.wait_for_status("execution", timed_out_name, phase="Failed", reason="TimedOut")[
        "output"
    ].startswith("False\n")
    wait_until(lambda: not deployment.get_resource("execution", timed_out_name)["metadata"].get("finalizers"))
    wait_until(lambda: "TimedOut" in deployment.kubectl("events", "--for", f"execution/{timed_out_name}"))


def test_session_with_an_unknown_profile_fails_and_starts_once_the_profile_exists(deployment):
    session, profile = make_unique_name(), make_unique_name()
    deployment.apply("RuntimeSession", session, profile=profile, idleTimeout="1h30m")
    assert (
        profile
        in deployment.wait_for_status("runtimesession", session, phase="Failed", reason="UnknownProfile")["message"]
    )

    deployment.apply_profile(profile)

    deployment.wait_for_status("runtimesession", session, phase="Idle")
    assert deployment.client.get_session(session).idle_timeout_seconds == 5400
    deployment.kubectl("delete", "runtimesession", session)


def test_only_kubectl_can_change_a_session_that_it_created(deployment):
    session = deployment.apply("RuntimeSession", make_unique_name())
    deployment.wait_for_status("runtimesession", session, phase="Idle")

    assert deployment.http.post(f"/sessions/{session}/pause").json()["reason"] == "ManagedByKubectl"
    assert deployment.http.delete(f"/sessions/{session}").json()["reason"] == "ManagedByKubectl"
    deployment.apply("RuntimeSession", session, paused=True)
    deployment.wait_for_status("runtimesession", session, phase="Stopped", reason="Paused")
    waiting_name = deployment.apply("Execution", make_unique_name(), session=session, code="1")
    deployment.wait_for_status("execution", waiting_name, phase="Queued", reason="SessionPaused")
    deployment.apply("RuntimeSession", session, paused=False)

    assert (
        "Paused" in deployment.wait_for_status("execution", waiting_name, phase="Completed", generation=2)["stateLost"]
    )
    deployment.kubectl("delete", "runtimesession", session)


def test_mirrored_spec_is_applied_only_when_it_is_edited(deployment, session):
    deployment.wait_for_status("runtimesession", session, phase="Idle")
    deployment.client.pause(session)
    deployment.wait_for_status("runtimesession", session, phase="Stopped")
    assert deployment.get_resource("runtimesession", session)["spec"]["paused"] is True

    deployment.kubectl("patch", "runtimesession", session, "--type=merge", "-p", '{"spec": {"paused": false}}')

    assert deployment.wait_for_phase(session, "Idle").generation == 2
    deployment.client.delete_session(session)
    wait_until(lambda: deployment.get_resource("runtimesession", session) is None)


def test_execution_mirrors_are_limited_in_number_and_omit_code_and_output(deployment, session):
    for index in range(12):
        deployment.client.run(session, f"print('secret-{index}'); raise ValueError('secret')")
    running_execution = deployment.client.submit(session, LONG_RUNNING_CODE)
    queued = [deployment.client.submit(session, "'secret'").id for _ in range(12)]

    def find_settled_mirrors():
        mirrors_by_id = list_mirrors(deployment, session)
        phases = sorted(item.get("status", {}).get("phase", "") for item in mirrors_by_id.values())
        return mirrors_by_id if phases == ["Failed"] * 5 + ["Queued"] * 5 + ["Running"] else None

    mirrors_by_id = wait_until(find_settled_mirrors)
    assert set(queued[:5]) < mirrors_by_id.keys()
    assert "secret" not in json.dumps(mirrors_by_id) + deployment.kubectl("get", "events")

    deployment.kubectl("delete", "execution", mirrors_by_id[running_execution.id]["metadata"]["name"])

    assert deployment.client.get_execution(running_execution.id).phase == "Cancelled"
    deployment.client.wait(queued[-1])
    wait_until(lambda: list_mirrors(deployment, session).keys() == set(queued[-5:]))
    assert len(deployment.client.list_executions(session)) == 25
    deployment.client.delete_session(session)
    wait_until(lambda: not list_mirrors(deployment, session))


def test_spec_that_the_provider_rejects_makes_the_profile_unready(deployment):
    profile = deployment.apply_profile(volumes=[{"name": "shared", "emptyDir": {}}])

    [ready_condition] = deployment.get_resource("runtimeprofile", profile)["status"]["conditions"]
    assert (ready_condition["status"], ready_condition["reason"]) == ("False", "ProviderRefused")
    assert deployment.http.post("/sessions", json={"profile": profile}).json()["reason"] == "ProfileNotReady"
