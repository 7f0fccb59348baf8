"""Many workloads against the control plane alone, where every pod waits for a node until its start times out."""

import json
import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from refusals import account_with
from support import IMAGE, check, eventually, kubectl, scenario

WORKLOADS = int(os.environ.get("FLEET_WORKLOADS", "1000"))
AT_ONCE = 25


def throttle(world, account):
    """The server gets one seat for this account, and answers 429 while that is taken."""
    base = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "metadata": {"name": "narrow"}}
    limited = {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    level = {**base, "kind": "PriorityLevelConfiguration", "spec": {"type": "Limited", "limited": limited}}
    everything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": True}
    subject = {"kind": "ServiceAccount", "serviceAccount": {"name": account, "namespace": world.namespace}}
    rules = [{"subjects": [subject], "resourceRules": [everything]}]
    spec = {"priorityLevelConfiguration": {"name": "narrow"}, "matchingPrecedence": 100, "rules": rules}
    for manifest in [level, {**base, "kind": "FlowSchema", "spec": spec}]:
        kubectl("create", "-f-", input=json.dumps(manifest))


@scenario("fleet")
def a_throttled_fleet_leaves_no_object(world):
    log = world.folder / "log"
    world.environment.update(account_with(world, "fleet"), TENURE_LOG=str(log))
    throttle(world, "fleet")
    words = ["run", "--backend=kubernetes", f"--image={IMAGE}", "--start-timeout=10s", "--", "true"]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        statuses = Counter(pool.map(lambda _: world.tenure(*words).returncode, range(WORKLOADS)))
    check(statuses, {125: WORKLOADS}, "the statuses")
    left = len(world.objects())
    calls = Counter(re.findall(r"(?:GET|POST|PATCH|DELETE) /\S*: (\d+)", log.read_text()))
    pods = log.read_text().count("/pods: 201")
    print(f"        {pods} pods made, {left} objects left at once; answers by status: {dict(calls)}")
    check(calls["429"] > 0 and pods > WORKLOADS * 0.9, True, "whether it was throttled, and still made its pods")
    eventually("the objects are gone", lambda: not world.objects())
    check(world.tenure("sweep").returncode, 0, "the status of a sweep")
    world.check_nothing_is_left()
