"""The Makefile's scripts, on a PATH that holds only stand-ins."""

import subprocess

import pytest

from tests.shop.demo import PROJECT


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
        ({"apt-get": "", "id": "echo 1000", "sudo": 'echo "$@"'}, "install -qq -y redis-server"),
        ({"brew": 'echo "$@"'}, "install redis"),
    ],
)
def test_installing_redis_is_announced_first_and_may_fail(run, programs, last_call):
    done = run("install-redis.sh", programs=programs)
    first, *_, last = done.stdout.splitlines()
    assert first.startswith("Redis is not on PATH. Installing")
    assert last.endswith(last_call)
    assert done.returncode == 0
    assert "Could not install Redis" in done.stderr


def test_a_python_that_is_too_old_is_passed_over_unless_named(run):
    programs = {"python3": "exit 1", "python3.12": 'echo "new $*"'}
    assert "new -m venv here" in run("make-venv.sh", "here", programs=programs).stdout
    refused = run("make-venv.sh", "here", "python3", programs=programs)
    assert refused.returncode == 1
    assert "Python 3.11 or newer is needed" in refused.stderr
