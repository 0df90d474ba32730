import os

from openrouter import OpenRouter

client = OpenRouter(
    server_url=os.environ["OPENROUTER_BASE_URL"], http_referer="https://app.example", x_open_router_title="App"
)
question = {"model": "a/m", "messages": [{"role": "user", "content": "Hi"}]}

assert client.chat.send(**question).choices[0].message.content == "Hello"
assert [chunk.choices[0].delta.content for chunk in client.chat.send(**question, stream=True)] == ["Hel", "lo"]

page = client.models.list(limit=1)
assert [model.id for model in page.result.data] == ["a/m"]
assert page.next().result.data == []
file = client.files.upload(file={"file_name": "a.txt", "content": b"notes"})
assert client.files.download(file_id=file.id).read() == b"notes"
