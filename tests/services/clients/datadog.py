import os
from datadog_api_client import ApiClient, Configuration
from datadog_api_client.v1.api.metrics_api import MetricsApi
from datadog_api_client.v1.api.monitors_api import MonitorsApi
from datadog_api_client.v2.api.logs_api import LogsApi

client = ApiClient(Configuration(host=os.environ["DD_API_URL"], access_token=os.environ["DD_ACCESS_TOKEN"]))
monitors = MonitorsApi(client)

assert MetricsApi(client).query_metrics(1, 2, "avg:system.cpu.idle{*}").status == "ok"
assert [one.id for one in monitors.list_monitors_with_pagination(page_size=1)] == [1]
assert [one.id for one in LogsApi(client).list_logs_get_with_pagination(page_limit=1)] == ["l1", "l2"]
assert monitors.create_monitor({"name": "Load", "type": "metric alert", "query": "q"}).id == 2
assert monitors.update_monitor(2, {"name": "High load"}).name == "High load"
