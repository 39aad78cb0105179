"""Runs a script in several processes, on one node or more. When one fails, the job ends with its error."""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from paddlejax._alias import install_as_paddle
from paddlejax._core.errors import InvalidArgument, PaddleError, Unimplemented
from paddlejax._core.memory import malloc_variables
from paddlejax.distributed import _cluster, _tpu, _workers

__all__ = ["launch"]

_WORKER = """import sys
from paddlejax._cli.launch import launch
from paddlejax.distributed._workers import work
work(lambda: launch(sys.argv[2:]), int(sys.argv[1]))"""
_LACKING = {
    "parameter servers": "servers trainers server_num trainer_num",
    "automatic parallelism": "auto_parallel_config auto_tuner_json",
}
_IDLE = "job_id log_level enable_gpu_log elastic_timeout gloo_port with_gloo legacy"
_TAIL_BYTES = 8192


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m paddlejax.distributed.launch",
        description=__doc__,
        epilog="A flag such as --log_dir defaults to the variable PADDLE_LOG_DIR, and --host to POD_IP.",
    )

    def flag(name: str, help: str, default: object = None, type: object = str, aliases: str = "") -> None:
        value = os.environ.get("POD_IP" if name == "host" else f"PADDLE_{name.upper()}", default)
        names = [f"--{each}" for each in (name, *aliases.split())]
        parser.add_argument(*names, default=value, type=type, help=help)  # type: ignore[arg-type]

    def truth(text: str) -> bool:
        return text.lower() in ("1", "true", "yes", "on")

    flag("devices", "GPUs or TPU chips, as in 0,1: one worker for each (default: all)", aliases="gpus selected_gpus")
    flag("nproc_per_node", "workers on each node (default: one for each GPU, or 1)", type=int)
    flag("nnodes", "the number of nodes", "1")
    flag("master", "HOST:PORT on the first node")
    flag("rank", "this node's number, from 0", -1, int)
    flag("ips", "the nodes' addresses, instead of --master, --nnodes and --rank")
    flag("sort_ip", "number the nodes of --ips in sorted order", False, truth)
    flag("host", "this node's address")
    flag("start_port", "the first node's port, with --ips", 6070, int)
    flag("log_dir", "the folder for workerlog.N (default: log)", "log", Path)
    flag("log_overwrite", "replace the logs instead of adding to them", False, truth)
    flag("max_restart", "how often to start the job again after a worker has failed (default: 0)", 0, int)
    flag("run_mode", "only collective", "collective")
    flag("elastic_level", argparse.SUPPRESS, -1, int)
    for name in " ".join(_LACKING.values()).split():
        flag(name, argparse.SUPPRESS)
    for name in _IDLE.split():
        flag(name, "does nothing")
    parser.add_argument("training_script", help="a Python file, or another program")
    parser.add_argument("training_script_args", nargs=argparse.REMAINDER)
    return parser


def _check(args: argparse.Namespace) -> None:
    for feature, names in _LACKING.items():
        for name in filter(vars(args).get, names.split()):
            raise Unimplemented(f"--{name}, which is for {feature}")
    if args.run_mode != "collective":
        raise Unimplemented(f"--run_mode {args.run_mode}; jobs are collective")
    if ":" in args.nnodes or args.elastic_level > 0 or "://" in (args.master or ""):
        raise Unimplemented("elastic jobs; give a fixed --nnodes, and --master as HOST:PORT")
    if not args.nnodes.isdecimal():
        raise InvalidArgument(f"--nnodes must be a number, got {args.nnodes!r}")


def _is_here(host: str, args: argparse.Namespace) -> bool:
    if args.host:
        return host == args.host
    with contextlib.suppress(OSError), socket.socket() as probe:
        probe.bind((host, 0))
        return True
    return False


def _nodes(args: argparse.Namespace) -> tuple[str, list[str], int]:
    """The coordinator's address, each node's host (empty if it is not known), and this node's number."""
    hosts = (args.ips or "").replace(",", " ").split()
    if args.sort_ip:
        hosts.sort(key=socket.inet_aton)
    if (count := len(hosts) or int(args.nnodes)) == 1:
        return _workers.loopback_master(), [_workers.LOOPBACK], 0
    master = args.master or (f"{hosts[0]}:{args.start_port}" if hosts else "")
    first, _, port = master.rpartition(":")
    if not first or not port.isdecimal():
        raise InvalidArgument(f"a job of {count} nodes needs --ips, or --master as HOST:PORT")
    if args.rank >= 0:
        candidates = [args.rank]
    elif hosts:
        candidates = [index for index, host in enumerate(hosts) if _is_here(host, args)]
    else:
        candidates = [0] if _is_here(first, args) else list(range(1, count))
    if len(candidates) != 1 or (node := candidates[0]) >= count:
        raise InvalidArgument(f"say which node this is with --rank, from 0 to {count - 1}")
    hosts = hosts or [first, *[""] * (count - 1)]
    hosts[node] = args.host or hosts[node] or _cluster.address_towards(first)
    return master, hosts, node


def _run(args: argparse.Namespace) -> int:
    devices = _workers.gpus(args.devices)
    count = (len(devices) or 1) if args.nproc_per_node is None else args.nproc_per_node
    master, hosts, node = _nodes(args)
    environments = _workers.environments(count, devices, master, hosts, node, args.start_port)
    environments = [own | chips for own, chips in zip(environments, _tpu.environments(count, devices, len(hosts)))]
    command = [args.training_script, *args.training_script_args]
    if command[0].endswith(".py"):
        command = [sys.executable, "-u", "-c", _WORKER, str(os.getpid()), *command]
    install_as_paddle()
    shared = os.environ | malloc_variables() | {"PADDLE_LOG_DIR": str(args.log_dir.resolve())}
    args.log_dir.mkdir(parents=True, exist_ok=True)
    logs = [args.log_dir / f"workerlog.{index}" for index in range(count)]
    watch, starts = _workers.Watch(), []
    try:
        for path, variables in zip(logs, environments):
            with path.open("wb" if args.log_overwrite else "ab") as log:
                starts.append(log.tell())
                variables = shared | variables
                worker = subprocess.Popen(command, stdout=log, stderr=log, env=variables, start_new_session=True)
            watch.add(worker.pid, worker.wait)
        with logs[0].open("rb") as first:
            first.seek(starts[0])
            ended = False
            while not ended:
                ended = watch.wait(0.1)
                shutil.copyfileobj(first, sys.stdout.buffer)
                sys.stdout.buffer.flush()
    finally:
        watch.stop()
    if not watch.failure:
        return 0
    index, status = watch.failure
    rank = environments[index]["PADDLE_TRAINER_ID"]
    print(f"launch: worker {rank} {_workers.ending(status)}. The end of {logs[index]}:", file=sys.stderr, flush=True)
    with logs[index].open("rb") as failed:
        failed.seek(max(starts[index], logs[index].stat().st_size - _TAIL_BYTES))
        shutil.copyfileobj(failed, sys.stderr.buffer)
    return status if status > 0 else 128 - status


def _run_with_restarts(args: argparse.Namespace) -> int:
    _check(args)
    for number in range(1, args.max_restart + 1):
        if not _run(args):
            return 0
        print(f"launch: restart {number} of {args.max_restart}", file=sys.stderr, flush=True)
        args.log_overwrite = False
        if _nodes(args)[2]:  # The first node's coordinator must have seen the failure, and be gone.
            time.sleep(_cluster.HEARTBEAT_SECONDS + 10)
    return _run(args)


def launch() -> None:
    """Run the job that the command line describes, and exit with its status."""
    parser = _parser()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        sys.exit(_run_with_restarts(parser.parse_args()))
    except (PaddleError, OSError) as error:
        parser.exit(2, f"launch: {error}\n")


if __name__ == "__main__":
    launch()
