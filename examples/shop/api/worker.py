"""A background worker. It has no port."""

import os

from redis import Redis

cache = Redis.from_url(os.environ["REDIS_URL"], decode_responses=True, socket_timeout=None)
print("waiting for logins")
while True:
    print(f"took {cache.blpop(['logins'])}")
