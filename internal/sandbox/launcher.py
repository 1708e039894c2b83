"""Confines one program, and outlives it.

Descriptor 3 is a socket to marsflow. It brings a request, and takes the answer once nothing
is left running. If it closes first, the program is ended. The program runs in a child of this
process, which has given up all that it may not do, for good, before the program is compiled.
"""

from __future__ import annotations

import binascii
import ctypes
import json
import os
import resource
import select
import signal
import site
import struct
import sys
from types import ModuleType, TracebackType

MARSFLOW = 3
FILENAME = "program.py"
DEVICES = ["/dev/null", "/dev/zero", "/dev/urandom"]
SCRATCH = ["/tmp", "/dev/shm"]
OPEN_FILES = 64

# From the kernel's headers. The calls have the same numbers on amd64 and arm64.
MOUNT_SETATTR, LANDLOCK_CREATE_RULESET, LANDLOCK_ADD_RULE, LANDLOCK_RESTRICT_SELF, PIDFD_OPEN = 442, 444, 445, 446, 434
MS_NOSUID, MS_NODEV, MS_BIND, MS_REC, MS_PRIVATE, MNT_DETACH = 2, 4, 1 << 12, 1 << 14, 1 << 18, 2
AT_FDCWD, AT_RECURSIVE, MOUNT_ATTR_RDONLY = -100, 0x8000, 1
PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 4, 36, 38
NEW_MOUNTS, NEW_HOSTNAME, NEW_IPC, NEW_USERS, NEW_PIDS, NEW_NETWORK = 1 << 17, 1 << 26, 1 << 27, 1 << 28, 1 << 29, 1 << 30
CAPABILITY_VERSION = 0x20080522
WRITE_FILE, READ_FILE, READ_DIR, SCOPE_SOCKETS_AND_SIGNALS = 2, 4, 8, 3
SET_MODE_FILTER, NEW_LISTENER, NOTIF_RECV, NOTIF_SEND, NOTIF_CONTINUE, EAGAIN = 1, 8, 0xC0502100, 0xC0182101, 1, 11

libc = ctypes.CDLL(None, use_errno=True)
with open(MARSFLOW, "rb", closefd=False) as requests:
    request = json.loads(requests.readline())


def call(function: str, *arguments: int | bytes | ctypes.Array[ctypes.c_char] | None) -> int:
    result: int = getattr(libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}({arguments[0]!r}): {os.strerror(ctypes.get_errno())}")
    return result


def volunteer_for_oom_killer() -> None:
    """If the machine runs out of memory, the program should go before a trainer does."""
    try:
        with open("/proc/self/oom_score_adj", "wb") as score:
            score.write(b"1000")
    except OSError:
        return  # some containers forbid it, and the limits hold without it


def map_users(pid: int) -> None:
    """As root of its namespaces a process can mount, and still enter the folders that we can, such as one that holds Python."""
    if user := request["user"]:
        files = dict.fromkeys(["uid_map", "gid_map"], f"0 0 1\n1 1 {user}")
    else:
        files = {"setgroups": "deny", "uid_map": f"0 {os.geteuid()} 1", "gid_map": f"0 {os.getegid()} 1"}
    for name, text in files.items():
        with open(f"/proc/{pid}/{name}", "wb") as file:
            file.write(text.encode())


def enter_namespaces() -> None:
    """Returns as the first process of new namespaces. The caller stays outside, and ends when that one does."""
    mapped, say_mapped = os.pipe()
    flags = NEW_MOUNTS | NEW_HOSTNAME | NEW_IPC | NEW_USERS | NEW_PIDS | NEW_NETWORK | signal.SIGCHLD
    try:
        inside = call("syscall", request["clone_call"], flags, 0, 0, 0, 0)
    except OSError as error:
        sys.exit(f"namespaces cannot be made: {os.strerror(error.errno or 0)}")
    if inside:
        map_users(inside)
        os.write(say_mapped, b"!")
        code = os.waitstatus_to_exitcode(os.waitpid(inside, 0)[1])
        if code < 0:
            sys.exit(f"its launcher was ended: {signal.strsignal(-code)}")
        os._exit(code)
    call("prctl", PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    os.close(say_mapped)
    if not os.read(mapped, 1):
        os._exit(1)
    os.close(mapped)


def readable_paths() -> list[str]:
    paths = {path for path in request["readable"] if os.path.exists(path)}
    return sorted(path for path in paths if not any(path.startswith(other + "/") for other in paths))


def change_root() -> None:
    """Moves to a small file system in memory, which holds the libraries, read-only, and nothing else."""
    call("mount", None, b"/", None, MS_REC | MS_PRIVATE, None)
    sources = {path: os.open(path, os.O_PATH) for path in readable_paths() + DEVICES}
    root = "/dev"  # any folder does, since the sources are open
    call("mount", b"sandbox", root.encode(), b"tmpfs", MS_NOSUID | MS_NODEV, f"size={request['disk']},nr_inodes=4096,mode=755".encode())
    os.umask(0o022)
    for path in SCRATCH:
        os.makedirs(root + path)
        os.chmod(root + path, 0o1777)
    read_only = struct.pack("4Q", MOUNT_ATTR_RDONLY, 0, 0, 0)
    for path, descriptor in sources.items():
        source, target = f"/proc/self/fd/{descriptor}", root + path
        if os.path.isdir(source):
            os.makedirs(target)
        else:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.mknod(target)
        call("mount", source.encode(), os.fsencode(target), None, MS_BIND | MS_REC, None)
        call("syscall", MOUNT_SETATTR, AT_FDCWD, os.fsencode(target), AT_RECURSIVE, read_only, len(read_only))
        os.close(descriptor)
    os.chdir(root)
    call("syscall", request["pivot_call"], b".", b".")
    call("umount2", b".", MNT_DETACH)
    os.chdir("/tmp")
    call("sethostname", b"sandbox", len(b"sandbox"))


def give_up_privileges() -> None:
    if user := request["user"]:
        os.setgroups([])
        os.setresgid(user, user, user)
        os.setresuid(user, user, user)
    call("capset", ctypes.create_string_buffer(struct.pack("Ii", CAPABILITY_VERSION, 0)), bytes(24))
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("prctl", PR_SET_DUMPABLE, 0, 0, 0, 0)
    call("prctl", PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def restrict_files(version: int) -> None:
    """Landlock. Without namespaces nothing is writable, since nothing would bound its size or clear it away."""
    everything = (1 << {1: 13, 2: 14, 3: 15, 4: 15}.get(version, 16)) - 1
    handled = struct.pack("3Q", everything, 0, SCOPE_SOCKETS_AND_SIGNALS if version >= 6 else 0)
    ruleset = call("syscall", LANDLOCK_CREATE_RULESET, handled, len(handled), 0)
    rights = {path: READ_FILE | (READ_DIR if os.path.isdir(path) else 0) for path in readable_paths()}
    rights |= dict.fromkeys(DEVICES, READ_FILE | WRITE_FILE)
    rights |= dict.fromkeys(SCRATCH if request["namespaces"] else [], everything)
    for path, allowed in rights.items():
        descriptor = os.open(path, os.O_PATH)
        call("syscall", LANDLOCK_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, descriptor), 0)
        os.close(descriptor)
    call("syscall", LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def install_filter(encoded: str, flags: int = 0) -> int:
    instructions = binascii.a2b_base64(encoded)
    buffer = ctypes.create_string_buffer(instructions)
    program = struct.pack("HP", len(instructions) // 8, ctypes.addressof(buffer))
    return call("syscall", request["seccomp_call"], SET_MODE_FILTER, flags, program)


def set_limits() -> None:
    limits = {
        resource.RLIMIT_CPU: int(request["seconds"]) + 2,  # for children, and for a program that stops its timer
        resource.RLIMIT_AS: request["memory"],
        resource.RLIMIT_FSIZE: request["disk"],
        resource.RLIMIT_NOFILE: OPEN_FILES,
        resource.RLIMIT_CORE: 0,
    }
    if request["namespaces"]:  # the launcher counts too, if it is the same user
        limits[resource.RLIMIT_NPROC] = request["processes"] + (0 if request["user"] else 1)
    for kind, wanted in limits.items():
        ours = resource.getrlimit(kind)[1]
        limit = wanted if ours == resource.RLIM_INFINITY else min(wanted, ours)
        resource.setrlimit(kind, (limit, limit))


def confine(to_launcher: int) -> None:
    os.close(MARSFLOW)
    os.setpgid(0, 0)
    give_up_privileges()
    if request["landlock"]:
        restrict_files(request["landlock"])
    if not request["namespaces"]:
        with socket.socket(fileno=os.dup(to_launcher)) as channel:
            listener = install_filter(request["fork_filter"], NEW_LISTENER)
            socket.send_fds(channel, [b"."], [listener])
    set_limits()
    for encoded in request["filters"]:
        install_filter(encoded)
    os.write(to_launcher, b"!")
    os.closerange(3, 1024)


class Forks:
    """Answers the kernel when a program without namespaces wants another process or thread."""

    def __init__(self, listener: int, group: int) -> None:
        self.listener, self.group, self.at_most = listener, group, 1

    def count(self) -> int:
        total = 0
        for pid in filter(str.isdigit, os.listdir("/proc")):
            try:
                total += len(os.listdir(f"/proc/{pid}/task")) if os.getpgid(int(pid)) == self.group else 0
            except OSError:
                continue  # it has just ended
        return total

    def answer(self) -> None:
        question = ctypes.create_string_buffer(80)
        try:
            call("ioctl", self.listener, NOTIF_RECV, question)
            if self.at_most >= request["processes"]:
                self.at_most = self.count() or self.at_most  # none at all means that /proc hides them
            allowed = self.at_most < request["processes"]
            self.at_most += allowed
            verdict = (0, NOTIF_CONTINUE) if allowed else (-EAGAIN, 0)
            call("ioctl", self.listener, NOTIF_SEND, question.raw[:8] + struct.pack("qiI", 0, *verdict))
        except FileNotFoundError:
            return  # the asker was interrupted, or has ended


def supervise(child: int, from_child: int) -> None:
    forks = None
    if not request["namespaces"]:
        with socket.socket(fileno=os.dup(from_child)) as channel:
            for listener in socket.recv_fds(channel, 1, 1)[1]:
                forks = Forks(listener, child)
    confined = os.read(from_child, 1) == b"!"
    ends = [MARSFLOW, call("syscall", PIDFD_OPEN, child, 0)]
    try:
        while not set(ends) & set(select.select(ends + ([forks.listener] if forks else []), [], [])[0]):
            if forks:
                forks.answer()
    finally:
        if confined:
            os.killpg(child, signal.SIGKILL)  # seccomp lets nothing leave the group
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        while True:
            os.wait()
    except ChildProcessError:
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
    os.write(MARSFLOW, json.dumps({"code": code, "seconds": used.ru_utime + used.ru_stime, "confined": confined}).encode())


def show_error(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """Prints a traceback with the program's own lines only."""
    import linecache
    import traceback

    linecache.cache[FILENAME] = (0, None, request["source"].splitlines(True), FILENAME)
    frames = [frame for frame in traceback.extract_tb(trace) if frame.filename == FILENAME]
    heading = ["Traceback (most recent call last):\n"] if frames else []
    sys.stderr.writelines(heading + traceback.format_list(frames) + traceback.format_exception_only(kind, error))


def run_program() -> None:
    module = sys.modules["__main__"] = ModuleType("__main__")
    sys.argv, sys.excepthook = [FILENAME], show_error
    site.setquit()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]  # so that a limit loses no line
    signal.setitimer(signal.ITIMER_PROF, request["seconds"])
    exec(compile(request["source"], FILENAME, "exec", dont_inherit=True), vars(module))  # noqa: S102


sys.path[:] = request["path"]
signal.signal(signal.SIGINT, signal.SIG_DFL)  # the first process of a namespace gets only the signals that it handles
volunteer_for_oom_killer()
if request["namespaces"]:
    enter_namespaces()
    change_root()
    launcher_end, child_end = os.pipe()
else:
    import socket

    call("prctl", PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    launcher_end, child_end = (end.detach() for end in socket.socketpair())
if child := os.fork():
    os.close(child_end)
    supervise(child, launcher_end)
    os._exit(0)
confine(child_end)
run_program()
