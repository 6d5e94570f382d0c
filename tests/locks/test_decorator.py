import inspect
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import AnonymousUser
from django.utils.decorators import method_decorator

from django_distlock import LockBusy, distlock, held_locks
from tests.project.models import Account

pytestmark = pytest.mark.oldest


def held():
    return [each.name for each in held_locks()]


@distlock
def bare(value=1):
    """Its docstring."""
    return held()


def test_a_bare_decorator_uses_the_functions_name():
    assert bare() == [f"{__name__}.bare"]
    assert (bare.__doc__, str(inspect.signature(bare))) == ("Its docstring.", "(value=1)")
    assert distlock(wait=0)(bare.__wrapped__)() == [f"{__name__}.bare"]
    assert held() == []


def test_a_template_sees_arguments_however_they_are_passed():
    @distlock("{{{cart.pk}}}:{line[sku]}:{size:03}:{extra}")
    def add(cart, line, size=5, **options):
        (lock,) = held_locks()
        return lock.name, lock.label

    cart, template = SimpleNamespace(pk=7), "{{{cart.pk}}}:{line[sku]}:{size:03}:{extra}"
    assert add(cart, {"sku": "{a}"}, extra=1) == ("{7}:{a}:005:1", template)
    assert add(line={"sku": "b"}, cart=cart, size=6, extra=2) == ("{7}:b:006:2", template)


def test_an_instance_in_a_template_is_spelled_as_its_lock():
    assert distlock("pay:{a}")(lambda a: held())(Account(pk=3)) == ["pay:project.account:3"]


@pytest.mark.parametrize(
    ("user", "template", "message"),
    [
        (AnonymousUser(), "cart:{user.pk}", "is None"),
        (AnonymousUser(), "cart:{user}", "is AnonymousUser"),
        (object(), "cart:{user}", "memory address"),
        (object(), "cart:{user.pk}", "cannot be filled"),
    ],
)
def test_a_field_that_names_nobody_is_an_error(user, template, message):
    with pytest.raises(ValueError, match=message):
        distlock(template)(lambda user: pytest.fail("ran"))(user)


@pytest.mark.parametrize("template", ["{oder}", "{oder.pk}", "{}", "{0}", "{order", "a}"])
def test_a_bad_template_fails_at_decoration(template):
    with pytest.raises(ValueError, match="The lock name"):
        distlock(template)(lambda order: None)


def test_key_gives_one_name_or_many():
    @distlock(key=lambda *pks: [Account(pk=pk) for pk in pks])
    def transfer(*pks):
        return held()

    assert transfer(2, 1) == ["project.account:1", "project.account:2"]
    assert transfer() == []
    assert distlock(key=lambda: "{literal}")(held)() == ["{literal}"]
    with pytest.raises(TypeError, match="not NoneType"):
        distlock(key=lambda: None)(held)()
    with pytest.raises(TypeError, match="not both"):
        distlock("name", key=str)(held)


def test_on_busy_answers_for_this_lock_only():
    @distlock("job:{number}", wait=0, on_busy=lambda number: f"skipped {number}")
    def job(number):
        distlock("job:1", wait=0).acquire()

    other = distlock("job:1").acquire()
    assert job(1) == "skipped 1"
    with pytest.raises(LockBusy):
        job(2)
    other.release()


def test_recursion_reenters():
    @distlock("sum", wait=0)
    def total(number):
        return number and number + total(number - 1)

    assert total(5) == 15


def test_methods_of_every_sort():
    class Shop:
        pk = 4

        @distlock("shop:{self.pk}")
        def method(self):
            return held()

        @distlock("class:{cls.pk}")
        @classmethod
        def of_class(cls):
            return held()

        @distlock("static")
        @staticmethod
        def static():
            return held()

    assert Shop().method() + Shop.of_class() + Shop().static() == ["shop:4", "class:4", "static"]


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize("function", [generator, async_generator, contextmanager(generator)])
def test_generator_functions_are_refused(function):
    with pytest.raises(TypeError, match="generator function"):
        distlock(function)


def test_a_class_is_refused():
    with pytest.raises(TypeError, match="decorate its methods"):
        distlock("name")(Account)


def test_a_coroutine_that_would_run_unlocked_is_refused():
    async def later():
        pytest.fail("ran")

    with pytest.raises(TypeError, match="after the lock was freed"):
        distlock("name")(lambda: later())()
    assert held() == []


def test_a_bare_lock_on_an_inherited_method_is_named_after_the_decorated_class():
    class Base:
        def run(self):
            return held()

    @method_decorator(distlock, name="run")
    class Decorated(Base):
        pass

    class Child(Decorated):
        pass

    assert Decorated().run() == Child().run() == [f"{__name__}.{Decorated.__qualname__}.run"]
