"""A whole operator. Apply crd.yaml and sample.yaml, then: kopf run -A shop.py"""

from manifests import service, settings, shard
from model import ShopSpec

import reconcilekit as rk
import reconcilekit.kopf


@reconcilekit.kopf.children("example.com/v1", "Shop", manager="shop-operator", spec=ShopSpec)
def shop(owner, ctx: rk.Context[ShopSpec]):
    name, spec = owner["metadata"]["name"], ctx.spec
    config = settings(name, spec.settings)
    yield config
    yield rk.generated_secret(f"{name}-password", "password")
    yield service(name)
    for index in range(spec.shards):
        yield shard(name, index, spec.image, rolls_with=config)
