import os
from twilio.rest import Client

client = Client()
client.api.base_url = os.environ["TWILIO_API_URL"]

assert client.messages.create(to="+15005550001", from_="+15005550006", body="Hello").sid == "SM3"
assert client.calls.create(to="+15005550001", from_="+15005550006", twiml="<Response/>").sid == "CA1"
assert [one.sid for one in client.messages.list(page_size=1)] == ["SM1", "SM2"]
assert client.balance.fetch().currency == "USD"

[media] = client.messages("SM1").media.list()
picture = client.request("GET", client.api.absolute_url(media.uri.removesuffix(".json")), allow_redirects=True)
assert picture.text == "the picture"
