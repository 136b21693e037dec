"""PID 1 of the embedded node: `init.py ADDRESS CGROUP_CONTROLLERS...`.

It prints an empty line when the namespaces are set up. It exits when stdin closes, which kills the node's processes.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

# The kubelet requires these host-wide values. Files mounted over them satisfy it without changing the host's values.
_REQUIRED_SYSCTLS = {"vm/overcommit_memory": 1, "kernel/panic": 10, "kernel/panic_on_oops": 1}


def run_command(*command):
    subprocess.run(list(map(str, command)), check=True)


def mount_directory(path, *arguments):
    Path(path).mkdir(parents=True, exist_ok=True)
    run_command("mount", *arguments, path)


def main(address, *cgroup_hierarchies):
    run_command("hostname", "node0")
    run_command("mount", "--make-rshared", "/")
    for path in ("/run", "/var/log", "/var/lib/cni", "/sys/fs/cgroup"):
        mount_directory(path, "-t", "tmpfs", "tmpfs")
    # This directory is on disk, because an emptyDir on tmpfs would count against its pod's memory limit.
    Path("kubelet").mkdir()
    mount_directory("/var/lib/kubelet", "--bind", "kubelet")
    for controllers in cgroup_hierarchies:
        options = "none,name=systemd" if controllers == "systemd" else controllers
        mount_directory(f"/sys/fs/cgroup/{controllers}", "-t", "cgroup", "-o", options, "cgroup")
    for sysctl, value in _REQUIRED_SYSCTLS.items():
        override_path = Path("/run", Path(sysctl).name)
        override_path.write_text(f"{value}\n")
        run_command("mount", "--bind", override_path, f"/proc/sys/{sysctl}")
    # The default route points at the pods' bridge, so no packet can leave the node.
    ip_commands = f"link set lo up\nlink add cni0 up type bridge\naddress add {address}/24 dev cni0\n"
    subprocess.run(["ip", "-batch", "-"], input=f"{ip_commands}route add default dev cni0\n", text=True, check=True)
    # With SIGCHLD ignored, Linux reaps orphaned processes such as containerd's shims.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    print(flush=True)
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
