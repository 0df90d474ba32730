"""python-gitlab, used as its manual begins. It makes three writes."""

import os
from pathlib import Path

import gitlab

client = gitlab.Gitlab(os.environ["GITLAB_URL"], private_token=os.environ["GITLAB_TOKEN"])
client.auth()
assert client.user.username == "ann"

project = client.projects.get("acme/app")
assert "runners_token" not in project.attributes

issues = project.issues.list(iterator=True)
assert (issues.current_page, issues.per_page, issues.total) == (1, 1, 2)
assert [issue.title for issue in issues] == ["First", "Third"]
assert [request.iid for request in project.mergerequests.list(get_all=True)] == [2]
tree = project.repository_tree(get_all=True, pagination="keyset")
assert [entry["name"] for entry in tree] == ["one", "two"]
assert project.files.raw("docs/a.md", ref="main") == b"# A\n"

assert project.issues.create({"title": "T"}).iid == 1
content = Path("new.bin").read_bytes()
assert project.upload("app.bin", filedata=content)["url"] == "/uploads/66db/app.bin"
project.generic_packages.upload("app", "1.0", "app.bin", path="new.bin")
assert project.generic_packages.download("app", "1.0", "app.bin") == content
assert project.jobs.get(3, lazy=True).artifacts() == content
