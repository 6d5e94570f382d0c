"""The Makefile's scripts, on a PATH that holds only stand-ins."""

import subprocess

import pytest

from tests.shop.demo import PROJECT, environment
from tests.support.servers import find_program

FAILS = 'echo "$@"; exit 1'


@pytest.fixture
def run(tmp_path):
    def run_script(script, *arguments, programs):
        for name, body in programs.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        return subprocess.run(
            ["/bin/sh", PROJECT / "scripts" / script, *arguments],
            env={"PATH": str(tmp_path)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    return run_script


@pytest.mark.parametrize("server", ["redis-server", "valkey-server"])
def test_an_installed_server_is_left_alone(run, server):
    done = run("install-redis.sh", programs={server: "", "apt-get": "echo called"})
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("programs", "last_call"),
    [
        ({"apt-get": "", "id": "echo 1000", "sudo": FAILS}, "install -qq -y redis-server"),
        ({"brew": FAILS}, "install redis"),
    ],
)
def test_installing_redis_is_announced_and_a_failure_shows_why(run, programs, last_call):
    done = run("install-redis.sh", programs=programs)
    assert done.stdout.startswith("Redis is not on PATH. Installing")
    *_, reason, verdict = done.stderr.splitlines()
    assert reason.endswith(last_call)
    assert verdict.startswith("Could not install Redis")
    assert done.returncode == 0


def test_installing_redis_prints_one_line(run, tmp_path):
    install = f"echo Unpacking; echo debconf >&2; /bin/cp {tmp_path}/id {tmp_path}/redis-server"
    programs = {"apt-get": install, "id": "echo 0", "env": 'shift; "$@"'}
    done = run("install-redis.sh", programs=programs)
    assert (len(done.stdout.splitlines()), done.stderr) == (1, "")


@pytest.mark.parametrize("status", [0, 3])
def test_make_shows_what_pip_says_only_if_it_fails(tmp_path, status):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/pip").touch()
    (tmp_path / "bin/python").write_text(f"#!/bin/sh\necho WARNING >&2; exit {status}\n")
    (tmp_path / "bin/python").chmod(0o755)
    stamp = tmp_path / ".installed-demo"
    command = [find_program("make"), f"VENV={tmp_path}", stamp]

    done = subprocess.run(
        command, cwd=PROJECT, env=environment(tmp_path), capture_output=True, text=True
    )

    assert done.stdout == "Installing what the demo needs. This can take a minute.\n"
    assert ("WARNING" in done.stderr, stamp.exists()) == (bool(status), not status)


def test_a_python_that_is_too_old_is_passed_over_unless_named(run):
    programs = {"python3": "exit 1", "python3.12": 'echo "new $*"'}
    assert "new -m venv here" in run("make-venv.sh", "here", programs=programs).stdout
    refused = run("make-venv.sh", "here", "python3", programs=programs)
    assert refused.returncode == 1
    assert "Python 3.11 or newer is needed" in refused.stderr
