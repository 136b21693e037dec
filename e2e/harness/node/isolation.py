"""The Linux namespaces and cgroups that separate the embedded node from the host."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP_CONTROLLERS = {"cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "blkio", "pids", "systemd"}
_NAMESPACE_OPTIONS = ("--net", "--mount", "--pid", "--uts", "--cgroup")
_REQUIRED_PROGRAMS = (
    *("containerd", "ctr", "buildah", "mmdebstrap", "busybox"),
    *("iptables", "nft", "ip", "nsenter", "unshare"),
)


def find_missing_requirement():
    """Returns the reason why this machine cannot run the embedded node, or None if it can."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "it needs root on Linux"
    search_path = f"{os.environ['PATH']}:/usr/sbin"
    if missing_programs := [name for name in _REQUIRED_PROGRAMS if not shutil.which(name, path=search_path)]:
        return f"these programs are not installed: {', '.join(missing_programs)}"
    if not os.access("/sys/fs/cgroup/memory/cgroup.procs", os.W_OK):
        return "it needs a writable cgroup v1 hierarchy"
    if subprocess.run(["unshare", *_NAMESPACE_OPTIONS, "--fork", "true"], capture_output=True).returncode:
        return "it needs permission to create Linux namespaces"
    return None


def _list_current_cgroups():
    """Yields the comma-separated controllers and the directory of each cgroup of this process."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.replace("name=", "").split(":", 2)
        if _CGROUP_CONTROLLERS & set(controllers.split(",")):
            yield controllers, Path(f"/sys/fs/cgroup/{controllers}{path}")


def _remove_cgroup(cgroup):
    for directory, _, _ in os.walk(cgroup, topdown=False):
        with suppress(OSError):
            os.rmdir(directory)


def _create_cgroups(exit_stack):
    """Returns the new cgroups by controller list. They are children of this process's cgroups, whose limits apply."""
    cgroups = {}
    for controllers, parent in _list_current_cgroups():
        for existing_cgroup in parent.glob("kernelyard-node-*"):
            if not psutil.pid_exists(int(existing_cgroup.name.rpartition("-")[2])):
                _remove_cgroup(existing_cgroup)
        cgroups[controllers] = cgroup = parent / f"kernelyard-node-{os.getpid()}"
        cgroup.mkdir()
        exit_stack.callback(_remove_cgroup, cgroup)
        for file_name in ("cpuset.cpus", "cpuset.mems") if controllers == "cpuset" else ():
            (cgroup / file_name).write_text((parent / file_name).read_text())
        if "cpu" in controllers.split(","):
            # By default a cgroup has the CPU weight of one process, which is too little for all pods together.
            (cgroup / "cpu.shares").write_text("4096")
    return cgroups


def _build_join_cgroups_prefix(*cgroup_patterns):
    """Returns a command prefix that moves the command into the cgroups that match these shell patterns."""
    patterns = " ".join(map(str, cgroup_patterns))
    return "sh", "-c", f'for group in {patterns}; do echo $$ >"$group/cgroup.procs"; done; exec "$@"', "sh"


def start_init_process(address, working_directory, environment, exit_stack):
    """Runs init.py in new namespaces and cgroups until `exit_stack` closes, and returns its pid."""
    cgroups = _create_cgroups(exit_stack)
    unshare_command = ("unshare", *_NAMESPACE_OPTIONS, "--fork", "--mount-proc")
    init_command = (sys.executable, "-I", Path(__file__).with_name("init.py"), address, *cgroups)
    unshare_process = subprocess.Popen(
        [*_build_join_cgroups_prefix(*cgroups.values()), *unshare_command, *init_command],
        cwd=working_directory,
        env=os.environ | environment,
        start_new_session=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    exit_stack.enter_context(unshare_process)
    assert unshare_process.stdout.readline(), "init.py exited before it had set up the node's namespaces."
    return psutil.Process(unshare_process.pid).children()[0].pid


def build_nsenter_command(init_pid, *command):
    """Returns a command line that runs `command` in the namespaces and cgroups of the node's init process."""
    nsenter_command = ("nsenter", f"--target={init_pid}", *_NAMESPACE_OPTIONS)
    return [*nsenter_command, *_build_join_cgroups_prefix("/sys/fs/cgroup/*"), "setpriv", "--pdeathsig=KILL", *command]
