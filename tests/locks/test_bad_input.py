import itertools

import pytest
from django.contrib.auth.models import AnonymousUser
from django.core.exceptions import ImproperlyConfigured
from django.utils.functional import SimpleLazyObject
from django.utils.translation import gettext_lazy

from django_distlock import LockError, distlock, held_locks


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("", ValueError, "cannot be empty"),
        ("x" * 1001, ValueError, "1,001 characters"),
        (None, TypeError, "not NoneType"),
        (7, TypeError, "not int"),
        (b"x", TypeError, "not bytes"),
        (["a", ["b"]], TypeError, "not list"),
        pytest.param(gettext_lazy("x"), TypeError, "string or a model", id="translation"),
        pytest.param(SimpleLazyObject(AnonymousUser), TypeError, "AnonymousUser", id="anonymous"),
        (map(str, itertools.count()), ValueError, "up to 1,000 names"),
    ],
    ids=lambda value: str(value)[:12].split(" o")[0],
)
def test_bad_names(name, error, message):
    with pytest.raises(error, match=message):
        distlock(name)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"wait": -1}, ValueError, "wait cannot be negative"),
        ({"wait": True}, TypeError, "wait must be seconds"),
        ({"ttl": 0}, ValueError, "ttl must be from"),
        ({"ttl": float("nan")}, ValueError, "ttl must be from"),
        ({"ttl": float("inf")}, ValueError, "ttl must be from"),
        ({"ttl": "30"}, TypeError, "ttl must be seconds"),
        ({"max_hold": -5}, ValueError, "max_hold"),
        ({"limit": 0}, ValueError, "limit must be a whole number from 1"),
        ({"limit": 1.5}, TypeError, "whole number"),
        ({"limit": 2, "shared": True}, ValueError, "not both"),
        ({"atomic": True, "shared": True}, ValueError, "exclusive"),
        ({"atomic": True, "limit": 2}, ValueError, "exclusive"),
        ({"using": "other"}, ValueError, "atomic=True"),
        ({"label": 5}, ValueError, "label"),
        ({"key": "x"}, TypeError, "take a function"),
        ({"timeout": 5}, TypeError, "timeout"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        distlock("report", **options)


def test_a_block_needs_a_name():
    with pytest.raises(TypeError, match="needs a name"), distlock():
        pass


def test_decorator_options_are_refused_on_a_block():
    with pytest.raises(TypeError, match="decorates"), distlock("a", on_busy=print):
        pass


def test_block_options_are_refused_by_acquire():
    with pytest.raises(TypeError, match="with block"):
        distlock("a", atomic=True).acquire()


def test_several_names_have_no_single_token():
    with distlock("a", "b") as lease, pytest.raises(LockError, match=r"lease\.tokens"):
        _ = lease.token


@pytest.mark.parametrize("backend", ["locmem.LocMemCache", "dummy.DummyCache"])
def test_other_cache_backends_are_refused(redis, settings, backend):
    settings.CACHES = {"default": {"BACKEND": f"django.core.cache.backends.{backend}"}}
    with pytest.raises(ImproperlyConfigured, match=f"need Redis.*{backend}"):
        distlock("report").acquire()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"CACHE": "missing"}, "not in CACHES"),
        ({"TIMEOUT": 5}, "'TIMEOUT' is unknown"),
        ({"TTL": 0}, "TTL"),
        ({"WAIT": -1}, "WAIT"),
        ({"PREFIX": "{app}"}, "PREFIX"),
        ({"REPLICAS": -1}, "REPLICAS"),
        ([], "must be a dict"),
    ],
)
def test_bad_settings(redis, settings, setting, message):
    settings.DISTLOCK = setting
    with pytest.raises(ImproperlyConfigured, match=message):
        distlock("report").acquire()


@pytest.mark.parametrize("flag", ["shared", "atomic", "refresh", "renew", "until_commit", "scoped"])
def test_a_flag_is_not_text(flag):
    with pytest.raises(TypeError, match=f"{flag} must be True or False"):
        distlock("report", **{flag: "no"})


def test_a_search_is_text():
    with pytest.raises(TypeError, match="search must be text"):
        held_locks(None)


@pytest.mark.parametrize(("note", "error"), [(7, TypeError), ("x" * 501, ValueError)])
def test_a_note_is_short_text(note, error):
    with pytest.raises(error, match="note"):
        distlock("report", note=note)
