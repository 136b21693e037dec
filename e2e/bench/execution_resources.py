"""Times Execution resources, from the request that creates one to the watch event that shows it Completed."""

import json
import ssl
import time

import aiohttp

from harness.deployments.deployment import make_unique_name
from kernelyard_crds.common import API_VERSION


async def time_execution_resources(deployment, sample_count=60):
    """Returns the durations in seconds."""
    cluster, session_name = deployment.cluster, deployment.client.create_session().name
    deployment.client.run(session_name, "0")
    token = json.loads(cluster.kubeconfig.read_text())["users"][0]["user"]["token"]
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=cluster.certificate))
    url = f"{cluster.url}/apis/{API_VERSION}/namespaces/{deployment.workspace}/executions"
    samples = []
    async with (
        aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"}, connector=connector) as http,
        http.get(url, params={"watch": "true"}) as watch_response,
    ):
        for _ in range(sample_count):
            name = make_unique_name()
            manifest = deployment.build_manifest("Execution", name, session=session_name, code="1+1")
            started_at = time.perf_counter()
            async with http.post(url, json=manifest) as response:
                response.raise_for_status()
            async for line in watch_response.content:
                resource = json.loads(line)["object"]
                if resource["metadata"]["name"] == name and resource.get("status", {}).get("phase") == "Completed":
                    assert resource["status"]["output"] == "2\n"
                    break
            samples.append(time.perf_counter() - started_at)
            time.sleep(0.05)
    deployment.client.delete_session(session_name)
    return samples
