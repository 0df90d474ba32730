import io, os
from jira import JIRA

base = os.environ["JIRA_BASE_URL"]
jira = JIRA(base, basic_auth=(os.environ["JIRA_EMAIL"], os.environ["JIRA_API_TOKEN"]), options={"check_update": False})

assert [one.key for one in jira.projects()] == ["APP"]
assert [one.key for one in jira.enhanced_search_issues("project = APP", maxResults=False)] == ["APP-1", "APP-2"]
issue = jira.create_issue(project={"id": "1"}, summary="Broken", issuetype={"id": "2"})
assert jira.add_comment(issue, "Seen").id == "5"

# The library follows an object's own links, which name the site. These name the run.
issue.self = f"{base}/rest/api/2/issue/APP-3"
issue.update(summary="Mended")
attachment = jira.add_attachment(issue, io.BytesIO(b"the log"), "a.log")
attachment.content = f"{base}/rest/api/2/attachment/content/{attachment.id}"
assert attachment.get() == b"the log"
