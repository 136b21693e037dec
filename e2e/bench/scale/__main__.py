"""Measures Kernelyard at scale. Each scenario runs on a new deployment."""

import asyncio
import resource

from bench.command_line import parse_scenario_names
from bench.scale import history, sessions, soak
from bench.scale.measurement import open_deployment

SCENARIOS = {
    "claims": sessions.measure_claims,
    "sessions": sessions.measure_live_sessions,
    "history": history.measure_history,
    "soak": soak.measure_soak,
}


async def run_scenario(scenario):
    async with open_deployment() as (deployment, client):
        await scenario(deployment, client)


def main():
    scenario_names = parse_scenario_names("bench.scale", __doc__, SCENARIOS, ("claims", "sessions", "history"))
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    for name in scenario_names:
        asyncio.run(run_scenario(SCENARIOS[name]))


if __name__ == "__main__":
    main()
