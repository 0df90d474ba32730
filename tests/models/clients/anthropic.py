import anthropic

client = anthropic.Anthropic()
question = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}

message = client.beta.messages.create(**question, max_tokens=9, betas=["b-1"], user_profile_id="uprof_1")
assert (message.content[0].text, message._request_id) == ("Hello", "req_1")
with client.messages.stream(**question, max_tokens=9) as stream:
    assert list(stream.text_stream) == ["Hel", "lo"]
try:
    client.messages.count_tokens(**question)
    raise AssertionError("the server's error was lost")
except anthropic.InternalServerError as error:
    assert "Do not try again" in error.message

assert [model.id for model in client.models.list()] == ["a", "b"]
file = client.files.upload(file=("a.txt", b"notes"))
assert client.files.download(file.id).read() == b"notes"

batch = client.messages.batches.create(requests=[{"custom_id": "one", "params": {**question, "max_tokens": 9}}])
assert "one" in client.get(f"/v1/messages/batches/{batch.id}/results", cast_to=str)
