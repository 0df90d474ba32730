import os
from urllib.parse import urlsplit
from urllib.request import Request, urlopen
from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError

client = WebClient(token=os.environ["SLACK_BOT_TOKEN"], base_url=os.environ["SLACK_API_URL"])

assert client.auth_test().headers["x-oauth-scopes"] == "chat:write"
assert [one["id"] for page in client.conversations_list() for one in page["channels"]] == ["C1", "C2"]
assert client.chat_postMessage(channel="C1", text="Hello")["ts"] == "1.2"
try:
    client.conversations_info(channel="C3")
    raise SystemExit("found")
except SlackApiError as error:
    assert error.response["error"] == "channel_not_found"

assert client.files_upload_v2(channel="C1", filename="a.txt", content="the notes")["file"]["id"] == "F1"
path = urlsplit(client.files_info(file="F1")["file"]["url_private"]).path
download = Request(os.environ["POSTERN_URL"] + "/slack" + path, headers={"Authorization": "Bearer " + client.token})
assert urlopen(download).read() == b"the notes"
