from cloudflare import Cloudflare

client = Cloudflare()
assert client.base_url.host == "127.0.0.1"
records = client.dns.records

assert client.user.tokens.verify().status == "active"
assert [one.name for one in client.zones.list()] == ["acme.example"]
assert [one.id for one in records.list(zone_id="z1")] == ["r1", "r2"]
assert records.create(zone_id="z1", type="A", name="www", content="192.0.2.1", ttl=1).id == "r3"
assert records.delete("r3", zone_id="z1").id == "r3"
assert client.cache.purge(zone_id="z1", purge_everything=True).id == "z1"

assert records.import_(zone_id="z1", file="www 1 IN A 192.0.2.1").recs_added == 1
assert records.export(zone_id="z1") == "www 1 IN A 192.0.2.1"
