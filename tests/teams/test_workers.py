import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.teams.team import billed, gate, small_world, until_one_is_held
from tests.world import dollars, eventually


def workers_of(proxy):
    children = psutil.Process(proxy.process.pid).children()
    return [child for child in children if is_running(child) and "spawn_main" in " ".join(child.cmdline())]


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def proxy(world, tmp_path):
    return small_world(world, usd=0.2, steer=False).spawn("--workers", "2", environ={"TMPDIR": str(tmp_path)})


def test_workers_share_one_port_one_cap_and_one_set_of_metrics(world, any_ledger, proxy):
    def burst(size):
        def call(_):
            return proxy.messages(model="PNC", headers={"connection": "close"}).status_code

        with ThreadPoolExecutor(size) as pool:
            return list(pool.map(call, range(size)))

    first, second = workers = workers_of(proxy)
    assert sorted(burst(40)) == [200] * 19 + [402] * 21
    assert sum(call.cost for call in world.calls()) == billed(world.claude) == dollars(0.19)

    world.route("budget", "set", 1)
    first.kill()
    second.kill()
    assert burst(4) == [200] * 4
    assert re.search(r"router_calls_total\{.*\} 23\.0", proxy.http.get("/metrics").text)

    def both_are_replaced():
        assert len(set(workers_of(proxy)) - set(workers)) == 2

    eventually(both_are_replaced)
    assert "starting another" in proxy.log.read_text()


@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_however_the_supervisor_ends_its_workers_finish_their_calls_and_follow(world, proxy, end):
    workers, answer = workers_of(proxy), gate(world)

    def port_is_closed():
        try:
            httpx.get(f"{proxy.url}/health")
        except httpx.TransportError:
            return
        raise AssertionError

    def all_have_ended():
        assert not any(map(is_running, workers))

    with ThreadPoolExecutor() as pool:
        try:
            in_flight = pool.submit(proxy.messages, model="PNC")
            until_one_is_held(world)
            getattr(proxy.process, end)()
            eventually(port_is_closed)
        finally:
            answer.set()
        assert in_flight.result().status_code == 200
    eventually(all_have_ended)
    assert proxy.process.wait(30) == (0 if end == "terminate" else -9)
    assert [call.outcome for call in world.calls()] == ["ok"]
    assert "Traceback" not in proxy.log.read_text()
