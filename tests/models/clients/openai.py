import openai

client = openai.OpenAI(project="proj_1")

response = client.responses.create(model="m", input="Hi")
assert (response.output_text, response._request_id) == ("Hello", "req_1")
events = client.responses.create(model="m", input="Hi", stream=True)
assert [event.delta for event in events if event.type.endswith(".delta")] == ["Hel", "lo"]
try:
    client.chat.completions.create(model="m", messages=[])
    raise AssertionError("the server's error was lost")
except openai.InternalServerError as error:
    assert error.body["message"] == "Do not try again"

assert client.images.generate(prompt="A gate").data[0].b64_json == "cGljdHVyZQ=="
assert client.audio.transcriptions.create(model="m", file=("a.wav", b"sound")).text == "Hello"

assert [file.id for file in client.files.list()] == ["file-1", "file-2"]
file = client.files.create(file=("a.txt", b"notes"), purpose="user_data")
assert client.files.content(file.id).read() == b"notes"
upload = client.uploads.upload_file_chunked(
    file=b"notes", filename="a.txt", bytes=5, mime_type="text/plain", purpose="user_data"
)
assert upload.status == "completed"
