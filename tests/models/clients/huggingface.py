import os
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub.errors import EntryNotFoundError


def download(*file, **options):
    return Path(hub.hf_hub_download(*file, **options)).read_text()


assert hub.whoami()["name"] == "ann"
assert [model.id for model in hub.list_models()] == ["acme/a", "acme/b"]

assert download("gpt2", "config.json") == "settings"
assert download("acme/tiny", "config.json", revision="refs/pr/1") == "proposed"
assert download("squad", "rows.csv", repo_type="dataset") == "rows"
assert download("acme/demo", "jwt.py", repo_type="space") == "code"
assert Path(hub.snapshot_download("acme/big"), "weights.bin").read_text() == "weights"
try:
    download("acme/tiny", "absent.json")
    raise AssertionError("the server's error was lost")
except EntryNotFoundError as error:
    assert error.response.headers["x-error-message"] == "Entry not found"

assert hub.get_paths_info("gpt2", ["config.json"])[0].size == 8
assert hub.get_paths_info("acme/rows", ["config.json"], repo_type="dataset", revision="refs/pr/1")[0].size == 8

assert hub.create_repo("acme/tiny").repo_id == "acme/tiny"
small = hub.upload_file(path_or_fileobj=b"notes", path_in_repo="README.md", repo_id="acme/tiny", revision="refs/pr/1")
large = hub.upload_file(path_or_fileobj=b"weights", path_in_repo="weights.bin", repo_id="acme/big")
assert small.oid == large.oid == "c1"

client = hub.InferenceClient(base_url=os.environ["HF_ENDPOINT"], bill_to="acme")
chunks = client.chat_completion([{"role": "user", "content": "Hi"}], model="acme/tiny", stream=True)
assert [chunk.choices[0].delta.content for chunk in chunks] == ["Hel", "lo"]
