"""`run_squid.py OPERATOR_URL` runs Squid with the operator's configuration, and reloads it after each change."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

POLL_SECONDS = 5


def fetch_config(operator_url: str) -> str | None:
    helper_script, log_path = Path(__file__).with_name("check_rules.py"), f"/proc/{os.getpid()}/fd/1"
    helper_command = f"{sys.executable} -I {helper_script} {operator_url} {log_path}"
    options = "ttl=0 negative_ttl=0 cache=0 children-max=1 children-startup=1 concurrency=4096 queue-size=65536"
    try:
        with urlopen(f"{operator_url}/squid.conf", timeout=5) as response:
            return f"external_acl_type rules {options} %>a %>rd %>rP {helper_command}\n{response.read().decode()}"
    except (OSError, HTTPException) as error:
        print(json.dumps({"level": "WARNING", "message": f"cannot read the configuration: {error}"}), flush=True)
        return None


def main(operator_url: str) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    while not (config := fetch_config(operator_url)):
        time.sleep(1)
    config_file = Path(tempfile.gettempdir(), "squid.conf")
    config_file.write_text(config)
    squid = subprocess.Popen(["/usr/sbin/squid", "-N", "-d", "0", "-f", config_file])
    signal.signal(signal.SIGTERM, lambda *_: squid.terminate())
    while True:
        with suppress(subprocess.TimeoutExpired):
            return squid.wait(POLL_SECONDS)
        if (new_config := fetch_config(operator_url)) and new_config != config:
            config_file.write_text(config := new_config)
            squid.send_signal(signal.SIGHUP)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
