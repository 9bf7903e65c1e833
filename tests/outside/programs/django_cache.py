"""Django's cache, with a cached page and a session on top of it."""

import sys

import django
from django.conf import settings
from django.contrib.sessions.backends.cache import SessionStore
from django.core.cache import cache
from django.http import HttpResponse
from django.test import RequestFactory
from django.views.decorators.cache import cache_page

BACKEND = "django.core.cache.backends.redis.RedisCache"
settings.configure(
    SECRET_KEY="test",
    ALLOWED_HOSTS=["testserver"],
    CACHES={"default": {"BACKEND": BACKEND, "LOCATION": f"redis://127.0.0.1:{sys.argv[1]}/3"}},
)
django.setup()

rows = {f"row:{number}": {"number": number} for number in range(50)}
cache.set_many(rows, timeout=1000)
assert cache.get_many(rows) == rows
assert not cache.add("row:1", "other")
assert cache.touch("row:1", None)
cache.delete_many(rows)
assert cache.get_or_set("row:1", "fresh") == "fresh"

session = SessionStore()
session["cart"] = [1, 2]
session.save()
assert SessionStore(session.session_key)["cart"] == [1, 2]


@cache_page(1000)
def page(request):
    return HttpResponse(str(cache.incr("renderings")))


cache.set("renderings", 0)
print(*(page(RequestFactory().get(path)).content.decode() for path in ["/a", "/a", "/b", "/a"]))
cache.clear()
assert cache.get("renderings") is None
