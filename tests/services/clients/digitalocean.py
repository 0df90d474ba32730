import os
from azure.core.pipeline.policies import HeadersPolicy
from pydo import Client

# pydo's own policy sends a token over https only.
token = os.environ["DIGITALOCEAN_TOKEN"]
bearer = HeadersPolicy({"Authorization": "Bearer " + token})
client = Client(token, endpoint=os.environ["DIGITALOCEAN_API_URL"], authentication_policy=bearer)

first = client.droplets.list(per_page=1)
assert first["links"]["pages"]["next"].endswith("page=2&per_page=1")
assert [one["id"] for one in first["droplets"] + client.droplets.list(per_page=1, page=2)["droplets"]] == [1, 2]
pools = client.autoscalepools.list()
assert pools["autoscale_pools"][0]["droplet_template"]["size"] == "c-2"
print(pools, client.autoscalepools.get("p1"), client.databases.list_clusters())

assert client.droplets.create({"name": "web", "size": "c-2", "image": "debian-12-x64"})["droplet"]["id"] == 3
client.droplets.destroy(3)
