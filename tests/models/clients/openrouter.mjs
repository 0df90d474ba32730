import { equal } from "node:assert/strict";
import { OpenRouter } from "@openrouter/sdk";

const client = new OpenRouter({ appTitle: "App" });
const question = { model: "a/m", messages: [{ role: "user", content: "Hi" }] };

equal((await client.chat.send({ chatRequest: question })).choices[0].message.content, "Hello");
let text = "";
for await (const chunk of await client.chat.send({ chatRequest: { ...question, stream: true } })) {
  text += chunk.choices[0].delta.content;
}
equal(text, "Hello");
equal((await client.models.list()).result.data[0].id, "a/m");
