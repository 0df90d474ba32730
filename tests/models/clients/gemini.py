from google import genai

client = genai.Client(http_options={"timeout": 60_000})

interaction = client.interactions.create(model="m", input="Hi")
assert interaction.output_text == "Hello"
events = client.interactions.create(model="m", input="Hi", stream=True)
assert [event.delta.text for event in events] == ["Hel", "lo"]
assert client.interactions.with_raw_response.get(interaction.id).parse().status == "completed"
assert client.interactions.cancel(interaction.id).status == "cancelled"

assert client.models.generate_content(model="m", contents="Hi").text == "Hello"
assert [chunk.text for chunk in client.models.generate_content_stream(model="m", contents="Hi")] == ["Hel", "lo"]
assert [model.name for model in client.models.list()] == ["models/a", "models/b"]
assert client.files.download(file="files/f1") == b"notes"
