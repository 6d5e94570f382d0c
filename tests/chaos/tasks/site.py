"""The workers, the backlog and the two Redis servers, as the faults see them."""

import json
from itertools import count, product

from django_distlock.models import WaitingCall
from tests.chaos.tasks.app import TASKS, make_app, message_id, transport_options, trap
from tests.chaos.tasks.checker import Call
from tests.support.waiting import wait_until
from tests.support.worker_groups import WorkerGroup

WORKERS = 3
PROCESSES = 2
TEAMS = 2
BACKLOG = 48


class Site:
    def __init__(self, broker, locks, choices):
        self.broker, self.locks, self.choices = broker, locks, choices
        self.calls, self.workers, self.log = {}, {}, broker.folder / "workers.log"
        self._app = make_app(broker.url)
        self._serials, self._reports = count(), count()
        self._unrestored = []
        self.keys = {}  # By call, for those that swallow their twins.

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for worker in self.workers.values():
            worker.kill()
        self._app.close()

    def hire(self):
        """The new workers start while the faults go on."""
        while len(self.workers) < WORKERS:
            name = f"worker {next(self._serials)}"
            arguments = (make_app, self.broker.url, name)
            self.workers[name] = WorkerGroup(*arguments, processes=PROCESSES, log=self.log)

    def feed(self):
        """Top the backlog up, with a burst for each task and team."""
        if self.broker.client.llen("celery") + self.waiting().count() >= BACKLOG:
            return
        bursts = list(product(TASKS, range(TEAMS)))
        for name, team in self.choices.sample(bursts, len(bursts)):
            for _ in range(BACKLOG // len(bursts)):
                self.send(name, team)

    def send(self, name, team):
        options, limits = TASKS[name], {}
        is_queued = "on_duplicate" in options
        report = self.choices.randrange(3) if is_queued else next(self._reports)
        if "concurrency" in options:
            limits[name, team] = options["concurrency"]
        limits[(name, team) if "unique_on" in options else (name, team, report)] = 1
        result = self._app.tasks[name].delay(team, report)
        self.calls[result.id] = Call(options["acks_late"], limits)
        if not is_queued:
            self.keys[result.id] = (name, team, report)

    def call_again(self, task_id):
        """The id of the call that answers."""
        name, *arguments = self.keys[task_id]
        result = self._app.tasks[name].delay(*arguments)
        self.calls[result.id] = self.calls[task_id]
        return result.id

    def purge(self, unacknowledged_too=False):
        """With those too, it is a broker that has lost its data."""
        client = self.broker.client
        held = client.keys("unacked_key:*") if unacknowledged_too else []
        with client.pipeline() as at_once:
            at_once.lrange("celery", 0, -1)
            for key in held:
                at_once.hvals(key)
            at_once.delete("celery", *held, *(key.replace("_key", "_index_key") for key in held))
            queued, *unacknowledged, _ = at_once.execute()
        messages = [json.loads(each)[0] for of_one in unacknowledged for each in of_one]
        for message in [*map(json.loads, queued), *messages]:
            self._note(
                "purged", call=message["headers"]["id"], message=message_id(message["headers"])
            )

    def catch(self, step, acks_late, feed=None):
        """The name of a worker in which a call has stopped for good at that step."""
        self.broker.client.set(trap(step, acks_late), 1)
        feed = feed or self.feed
        return wait_until(lambda: self.broker.client.lpop("caught") or feed(), interval=0.05)

    def kill(self, name):
        self._note("killing", worker=name)
        self.workers.pop(name).kill()
        self._unrestored.append(name)

    def redeliver(self, name):
        """As the broker's visibility timeout would, sooner or later."""
        self._unrestored.remove(name)
        options = transport_options(name) | {"visibility_timeout": 0}
        for held in self.broker.client.hvals(options["unacked_key"]):
            headers = json.loads(held)[0]["headers"]
            self._note("given back", call=headers["id"], message=message_id(headers))
        with self._app.connection_for_write(transport_options=options) as connection:
            connection.default_channel.qos.restore_visible(num=None, interval=1)

    def redeliver_all(self):
        for name in self._unrestored.copy():
            self.redeliver(name)

    def wipe(self, restart=False):
        self._note("wiping")
        if restart:
            self.locks.stop()
            self.locks.start()
        else:
            self.locks.client.flushall()
        self._note("wiped")

    def drain(self):
        """Until no call waits, and no message is in the queue or with a living worker."""

        def is_idle():
            before = self.broker.client.llen("journal")
            held = [transport_options(name)["unacked_key"] for name in self.workers]
            if self.waiting().exists() or self.broker.client.exists("celery", *held):
                return False
            return not self._is_delivering() and self.broker.client.llen("journal") == before

        wait_until(is_idle, timeout=60, interval=0.1)

    def waiting(self):
        return WaitingCall.objects.exclude(line="")

    def journal(self):
        return [json.loads(entry) for entry in self.broker.client.lrange("journal", 0, -1)]

    def _is_delivering(self):
        change = {"received": 1, "put aside": -1, "finished": -1}
        living = (entry for entry in self.journal() if entry.get("worker") in self.workers)
        return sum(change.get(entry["step"], 0) for entry in living) > 0

    def _note(self, step, **details):
        self.broker.client.rpush("journal", json.dumps({"step": step, **details}))
