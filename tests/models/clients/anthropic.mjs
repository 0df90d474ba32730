import { deepEqual, equal } from "node:assert/strict";
import Anthropic, { toFile } from "@anthropic-ai/sdk";

const client = new Anthropic();
const question = { model: "m", max_tokens: 9, messages: [{ role: "user", content: "Hi" }] };

equal((await client.messages.create(question)).content[0].text, "Hello");
equal(await client.messages.stream(question).finalText(), "Hello");

const ids = [];
for await (const model of client.models.list()) ids.push(model.id);
deepEqual(ids, ["a", "b"]);
const file = await client.files.upload({ file: await toFile(Buffer.from("notes"), "a.txt") });
equal(await (await client.files.download(file.id)).text(), "notes");
