"""Many workloads against the control plane alone, where every pod waits for a node until its start times out."""

import json
import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from refusals import account_with
from support import IMAGE, check, kubectl, scenario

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
        runs = list(pool.map(lambda _: world.tenure(*words), range(WORKLOADS)))
    check(Counter(run.returncode for run in runs), {125: WORKLOADS}, "the statuses")
    for reason, count in Counter(run.stderr.splitlines()[-1] for run in runs).most_common(5):
        print(f"        {count} ended with {reason}")
    calls = Counter(re.findall(r"(?:GET|POST|PATCH|DELETE) /\S*: (\d+)", log.read_text()))
    pods = log.read_text().count("/pods: 201")
    print(f"        {pods} pods made; answers by status: {dict(calls)}")
    check(calls["429"] > 0 and pods > WORKLOADS * 0.9, True, "whether it was throttled, and still made its pods")
    world.check_nothing_is_left()
