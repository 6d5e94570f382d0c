"""`manage.py distlock run`, in processes of its own."""

import os
import pty
import signal
import subprocess
import sys

import pytest
from django.core.management import execute_from_command_line

from django_distlock import force_release, held_locks
from tests.support.holders import TTL, wait_for_waiters
from tests.support.servers import RedisServer
from tests.support.waiting import PATIENCE, wait_until

pytestmark = pytest.mark.slow

PASSED_ON = [signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1]

# Ends when the test says so, or when its folder is gone.
WAIT = 'until [ -e finish ] || [ ! -d "$PWD" ]; do sleep 0.02; done'
READY = "echo $$ > pid.new; mv pid.new pid"


def manage(folder, *arguments, ignored=()):
    os.chdir(folder)
    for number in PASSED_ON:
        signal.signal(number, signal.SIG_IGN if number in ignored else signal.SIG_DFL)
    try:
        execute_from_command_line(["manage.py", "distlock", "run", *arguments])
    except SystemExit as exit:
        return exit.code
    return 0


class Job:
    """A shell script that runs under the lock "job"."""

    def __init__(self, spawn, folder):
        self._spawn, self.folder = spawn, folder

    def start(self, script, *options, **keywords):
        arguments = ["job", *options, "--", "sh", "-c", script]
        self.runner = self._spawn(manage, self.folder, *arguments, **keywords)
        return self.runner

    def wait_ready(self):
        wait_until((self.folder / "pid").exists)

    def finish(self):
        (self.folder / "finish").touch()

    def is_running(self):
        pid = (self.folder / "pid").read_text().strip()
        state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True).stdout
        return state.strip()[:1] not in (b"", b"Z")


@pytest.fixture
def job(redis, spawn, tmp_path):
    job = Job(spawn, tmp_path)
    yield job
    job.finish()


def test_the_lock_is_held_while_the_command_runs(job):
    runner = job.start(f"echo $DISTLOCK_TOKEN > token; {READY}; {WAIT}; exit 3")
    job.wait_ready()
    (held,) = held_locks()
    assert (held.name, held.token) == ("job", int((job.folder / "token").read_text()))
    job.finish()
    assert runner.result() == 3
    assert held_locks() == []


def test_a_busy_lock_gives_75_unless_it_is_waited_for(job, take):
    lease = take("job")
    assert job.start("touch ran").result() == 75
    assert not (job.folder / "ran").exists()
    runner = job.start("touch ran", "--wait", "inf")
    wait_for_waiters("job", 1)
    lease.release()
    assert runner.result() == 0
    assert (job.folder / "ran").exists()


@pytest.mark.parametrize(("program", "status"), [("./absent", 127), ("/dev/null", 126)])
def test_a_command_that_cannot_start(redis, spawn, tmp_path, program, status):
    assert spawn(manage, tmp_path, "job", "--", program).result() == status
    assert held_locks() == []


@pytest.mark.parametrize("number", PASSED_ON)
def test_signals_are_passed_on(job, number):
    runner = job.start(f"trap 'exit 9' {number.name[3:]}; {READY}; {WAIT}")
    job.wait_ready()
    os.kill(runner.pid, number)
    assert runner.result() == 9
    assert held_locks() == []


def test_a_signal_reaches_the_children_and_gives_the_shells_status(job):
    runner = job.start(f"sh -c '{READY}; {WAIT}' & wait")
    job.wait_ready()
    os.kill(runner.pid, signal.SIGTERM)
    assert runner.result() == 128 + signal.SIGTERM
    assert not job.is_running()


def test_nohup_and_ctrl_z_stop_nothing(job):
    runner = job.start(f"{READY}; {WAIT}", ignored=[signal.SIGHUP])
    job.wait_ready()
    for number in (signal.SIGHUP, signal.SIGTSTP, signal.SIGTERM):
        os.kill(runner.pid, number)
    assert runner.result() == 128 + signal.SIGTERM


def test_the_lock_is_kept_for_children_that_outlive_the_command(job):
    orphan = f"while kill -0 $1 2> /dev/null; do sleep 0.02; done; {READY}; {WAIT}"
    runner = job.start(f"sh -c '{orphan}' orphan $$ & exit 4")
    job.wait_ready()
    assert not runner.has_news(0.2)
    assert len(held_locks()) == 1
    job.finish()
    assert runner.result() == 4


def test_a_force_release_stops_the_command_without_waiting_for_a_renewal(job):
    runner = job.start(f"trap 'touch tidied; exit 0' TERM; {READY}; {WAIT}", "--ttl", "600")
    job.wait_ready()
    force_release("job")
    assert runner.result() == 76
    assert (job.folder / "tidied").exists()


def test_a_child_that_ignores_sigterm_is_killed(job):
    stubborn = f'trap "" TERM; {READY}; {WAIT}'
    runner = job.start(f"sh -c '{stubborn}' & wait", "--grace", "0.1")
    job.wait_ready()
    force_release("job")
    assert runner.result() == 76
    assert not job.is_running()


def test_max_hold_stops_the_command(job):
    assert job.start(WAIT, "--max-hold", "0.8").result() == 76


def test_the_command_is_stopped_when_redis_stays_away(job, start, settings):
    server = start(RedisServer())
    settings.CACHES = server.caches()
    runner = job.start(f"{READY}; {WAIT}", "--ttl", str(TTL))
    job.wait_ready()
    server.process.send_signal(signal.SIGSTOP)
    assert runner.result() == 76
    assert not job.is_running()


def test_the_command_does_not_outlive_a_killed_runner(job):
    # The signal is passed on only once the command is being watched.
    runner = job.start(f"trap 'touch watched' USR1; {READY}; {WAIT}")
    job.wait_ready()
    os.kill(runner.pid, signal.SIGUSR1)
    wait_until((job.folder / "watched").exists)
    assert job.is_running()
    os.kill(runner.pid, signal.SIGKILL)
    wait_until(lambda: not job.is_running())


def test_the_command_gets_its_arguments_and_the_terminal(redis, tmp_path):
    settings = f"SECRET_KEY = 'x'\nINSTALLED_APPS = ['django_distlock']\nCACHES = {redis.caches()}"
    (tmp_path / "bare.py").write_text(settings)
    options = ["--settings", "bare", "--pythonpath", tmp_path]
    script = ["sh", "-c", 'read line; echo "$line $@"', "sh", "--", "--wait", "-h", "a  b"]
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal) as stdin:
        keys.write(b"typed\n")
        command = [sys.executable, "-m", "django", "distlock", "run", "job", *options, "--"]
        output = subprocess.check_output([*command, *script], stdin=stdin, timeout=PATIENCE)
    assert output == b"typed -- --wait -h a  b\n"
