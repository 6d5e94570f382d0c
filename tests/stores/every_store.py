"""A plugin that runs these tests of the lock's behaviour on the database store as well."""

import uuid
from contextlib import ExitStack

import pytest

from tests.support.databases import use_database

TESTS = """
    waiters_are_served_in_order the_releaser_does_not_overtake a_skipped_waiter_queues_again
    opposite_orders_and_repeated_names_do_not_deadlock several_names_are_all_or_none
    readers_and_writers_go_in_arrival_order each_caller_brings_its_own_limit
    force_release_takes_one_holder_or_all reentry_takes_no_second_place
    a_task_reenters_through_sync_to_async_but_its_children_do_not loss_is_reported
    threads_and_several_loops_exclude_each_other a_blocked_loop_keeps_its_lease
    a_handle_is_resumed_once the_kind_travels_with_the_handle
    extend_prolongs_every_name_and_keeps_the_handle keep_on_error_lets_a_retry_resume_the_handle
    it_starts_when_the_block_succeeds it_waits_for_the_commit
    the_holder_is_recorded busy_names_the_lock_and_its_holder any_text_is_a_name
    search_is_plain_text_in_any_case a_note_is_shown_with_its_holder
    a_loss_is_rolled_back_and_says_so a_holder_behind_the_stored_token_recovers
    the_body_runs_in_a_transaction_that_frees_the_lock_before_callbacks
    a_force_released_holder_is_rolled_back_though_nobody_followed_it
    search_filter_and_order names_stay_text_in_pages_links_and_search
    only_the_chosen_holder_of_a_shared_lock_is_evicted a_lock_that_changed_hands_is_left_alone
    list_prints_a_line_per_holder release_evicts_one_holder_or_all
    the_lock_is_held_while_the_command_runs a_holder_shows_what_it_waits_for_until_it_has_it
    a_cycle_through_sync_to_async a_semaphore_whose_holders_all_wait
""".split()  # noqa: SIM905


def pytest_generate_tests(metafunc):
    if metafunc.function.__name__.removeprefix("test_") in TESTS:
        metafunc.parametrize("redis", ["redis", "database-store"], indirect=True)


@pytest.fixture
def database_store(request, database_server, django_db_blocker, settings):
    """Locks in the test's own database, or else in PostgreSQL."""
    with ExitStack() as stack:
        if own := {"database", "db"} & set(request.fixturenames):
            request.getfixturevalue(min(own))
        else:
            stack.enter_context(django_db_blocker.unblock())
            stack.enter_context(use_database(database_server("postgresql").settings))
        settings.DISTLOCK = {"DATABASE": "default", "PREFIX": uuid.uuid4().hex}
        yield
        settings.DISTLOCK = {}
