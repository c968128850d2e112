"""Uses redis-py as Python programs do, and fails if a result is not what Redis would give.

    python3 client.py URL
"""

import sys
import time

import redis


def same(got: object, want: object) -> None:
    if got != want:
        raise AssertionError(f"got {got!r}, want {want!r}")


def use_strings(r: redis.Redis) -> None:
    same(r.set("bytes", b"\x00\xff\r\n"), True)
    same(r.get("bytes"), b"\x00\xff\r\n")
    same(r.set("bytes", "other", nx=True), None)
    same(r.mset({"apple": 10, "zebra": 0}), True)
    same(r.mget("apple", "absent", "zebra"), [b"10", None, b"0"])
    same(r.incrbyfloat("price", 1.5), 1.5)


def use_expiry(r: redis.Redis) -> None:
    r.set("session", "a", ex=3600)
    same(3400 < r.ttl("session") <= 3600, True)
    same(r.getex("session", persist=True), b"a")
    same(r.ttl("session"), -1)
    r.pexpire("session", 1)
    while r.exists("session"):
        time.sleep(0.001)


def use_transactions(r: redis.Redis) -> None:
    balances: list[int] = []

    def transfer(pipe: redis.client.Pipeline) -> None:
        balances.append(int(pipe.get("apple")))
        if len(balances) == 1:
            r.incr("apple")  # on another connection, so the first try fails
        pipe.multi()
        pipe.set("apple", balances[-1] - 3)
        pipe.incrby("zebra", 3)

    same(r.transaction(transfer, "apple", "zebra"), [True, 3])
    same(balances, [10, 11])


def use_scripts(r: redis.Redis) -> None:
    r.script_flush()
    move = r.register_script("return {redis.call('decrby', KEYS[1], ARGV[1]), redis.call('incrby', KEYS[2], ARGV[1])}")
    same(move(keys=["apple", "zebra"], args=[2]), [6, 5])
    same(move(keys=["apple", "zebra"], args=[1], client=r.pipeline()).execute(), [[5, 6]])
    with r.lock("lock", timeout=3600) as lock:
        same(r.lock("lock").acquire(blocking=False), False)
        same(lock.extend(60), True)
    same(r.exists("lock"), 0)


def use_pipelines_and_scan(r: redis.Redis) -> None:
    keys = [b"page:%03d" % i for i in range(100)]
    for transaction in (True, False):
        pipe = r.pipeline(transaction=transaction)
        for key in keys:
            pipe.set(key, "v", ex=3600).incr("count")
        same(pipe.execute()[1::2], list(range(1, 101)))
        r.delete("count")
    same(sorted(r.scan_iter("page:*", count=30)), keys)


def main(url: str) -> None:
    print("redis-py", redis.__version__)
    for query in ["", "?protocol=3"] if redis.VERSION >= (5,) else [""]:
        r = redis.from_url(url + query, socket_timeout=120)
        same(r.flushdb(), True)
        for use in (use_strings, use_expiry, use_transactions, use_scripts, use_pipelines_and_scan):
            use(r)
        r.set("done", "yes")


main(sys.argv[1])
