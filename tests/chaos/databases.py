"""Locks in the database that has the accounts, with the faults that suit each server."""

import shutil
import signal
import subprocess
import time
from contextlib import closing

from django.db import connection, connections

from django_distlock.models import LockRow
from tests.chaos.faults import overtaken_holder
from tests.chaos.topologies import Topology
from tests.chaos.worker import TTL
from tests.support.servers import MariaDBServer, PostgresReplica, find_program
from tests.support.waiting import wait_until

TABLE = LockRow._meta.db_table


class InTheDatabase(Topology):
    def settings(self):
        return {"DISTLOCK": {"DATABASE": "default"}}

    def faults(self):
        own = [self.wipe_locks, self.block_locks, self.restart_database, self.crash_database]
        return [*super().faults(), *own, self.fail_over_to_a_standby]

    def wipe_locks(self, crew):
        with overtaken_holder(crew), connection.cursor() as cursor:
            cursor.execute(f"TRUNCATE {TABLE}")

    def block_locks(self, crew):
        """No statement on them is answered until every lease has ended."""
        with closing(connections.create_connection("default")) as blocker:
            blocker.cursor().execute(self.blocking_statement)
            time.sleep(1.3 * TTL)

    def restart_database(self, crew):
        self._stop(self.database, self.clean_stop)
        self.database.start()

    def crash_database(self, crew):
        self._stop(self.database, self.database.stop_signal)
        self.database.start()

    def fail_over_to_a_standby(self, crew):
        """The primary crashes. A standby that has every reported commit takes over its address."""
        with self.new_standby() as standby:
            self.synchronize(standby)
            self._stop(self.database, self.database.stop_signal)
            self.promote(standby)
            self._stop(standby, self.clean_stop)
            shutil.rmtree(self.database.folder / "data")
            (standby.folder / "data").rename(self.database.folder / "data")
            self.database.start()

    def _stop(self, server, stop_signal):
        connection.close()
        server.process.send_signal(stop_signal)
        server.process.wait()


class InPostgreSQL(InTheDatabase):
    """Writes to the locks do not wait for the standby, so a failover may lose them."""

    blocking_statement = f"BEGIN; LOCK TABLE {TABLE}"
    clean_stop = signal.SIGINT

    def new_standby(self):
        return PostgresReplica(self.database, name="standby")

    def synchronize(self, standby):
        ask = self.database.query
        ask("ALTER SYSTEM SET synchronous_standby_names = 'standby'")
        ask("SELECT pg_reload_conf()")
        wait_until(lambda: ask("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))
        position = ask("SELECT pg_current_wal_lsn()")
        wait_until(lambda: standby.query(f"SELECT pg_last_wal_replay_lsn() >= '{position}'") == "t")

    def promote(self, standby):
        assert standby.query("SELECT pg_promote()") == "t"


class InMariaDB(InTheDatabase):
    server = MariaDBServer
    blocking_statement = f"LOCK TABLES {TABLE} WRITE"
    clean_stop = signal.SIGTERM

    def start(self):
        """With a log for standbys to follow, and commits that outlive the process."""
        self.database.options += ["--log-bin=log", "--binlog-format=row"]
        self.database.options += ["--innodb-flush-log-at-trx-commit=2"]
        self.restart_database(None)

    def cut_database_connections(self, crew):
        self.database.query("KILL CONNECTION USER root")
        connection.close()

    def new_standby(self):
        standby = MariaDBServer()
        standby.options += ["--server-id=2", "--rpl-semi-sync-slave-enabled"]
        return standby

    def synchronize(self, standby):
        primary = self.database
        standby.query(
            f"CHANGE MASTER TO MASTER_HOST='127.0.0.1', MASTER_PORT={primary.port},"
            " MASTER_USER='root'"
        )
        dump = [find_program("mariadb-dump"), *primary.address(), "--single-transaction"]
        standby.query(subprocess.check_output([*dump, "--master-data", "distlock"], text=True))
        standby.query("START SLAVE")
        primary.query(
            "SET GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC,"
            " GLOBAL rpl_semi_sync_master_timeout = 600000, GLOBAL rpl_semi_sync_master_enabled = 1"
        )
        file, position = primary.query("SHOW MASTER STATUS").split()
        standby.query(f"SELECT MASTER_POS_WAIT('{file}', {position})")

    def promote(self, standby):
        wait_until(lambda: "has read all relay log" in standby.query("SHOW PROCESSLIST"))
        standby.query("STOP SLAVE; RESET SLAVE ALL")
