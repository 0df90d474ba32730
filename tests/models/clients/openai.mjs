import { deepEqual, equal } from "node:assert/strict";
import OpenAI, { toFile } from "openai";

const client = new OpenAI();

equal((await client.responses.create({ model: "m", input: "Hi" })).output_text, "Hello");
let text = "";
for await (const event of await client.responses.create({ model: "m", input: "Hi", stream: true })) {
  text += event.delta ?? "";
}
equal(text, "Hello");

const ids = [];
for await (const file of client.files.list()) ids.push(file.id);
deepEqual(ids, ["file-1", "file-2"]);
const file = await client.files.create({ file: await toFile(Buffer.from("notes"), "a.txt"), purpose: "user_data" });
equal(await (await client.files.content(file.id)).text(), "notes");
