import os
from sendgrid import SendGridAPIClient
from sendgrid.helpers.mail import Attachment, Mail

host = os.environ["SENDGRID_API_URL"]
client = SendGridAPIClient(host=host)

mail = Mail("ann@acme.example", "bob@acme.example", "Hello", "See the notes")
mail.attachment = Attachment("dGhlIG5vdGVz", "a.txt")
sent = client.send(mail)
assert (sent.status_code, sent.headers["X-Message-Id"]) == (202, "m1")

pages = [client.client.suppression.bounces.get(query_params={"limit": 1, "offset": n}).to_dict for n in (0, 1)]
assert pages == [[{"email": "bob@acme.example"}], []]
subuser = SendGridAPIClient(host=host, impersonate_subuser="shop")
assert subuser.client.templates.get().to_dict == {"result": [{"id": "t1"}]}
assert subuser.client.templates._("t1").patch(request_body={"name": "Receipt"}).status_code == 200
