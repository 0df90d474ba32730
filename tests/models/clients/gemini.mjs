import { deepEqual, equal } from "node:assert/strict";
import { GoogleGenAI } from "@google/genai";

const client = new GoogleGenAI({});

const interaction = await client.interactions.create({ model: "m", input: "Hi" });
equal(interaction.output_text, "Hello");
equal((await client.interactions.get(interaction.id)).status, "completed");
let text = "";
for await (const chunk of await client.models.generateContentStream({ model: "m", contents: "Hi" })) text += chunk.text;
equal(text, "Hello");

const names = [];
for await (const model of await client.models.list()) names.push(model.name);
deepEqual(names, ["models/a", "models/b"]);
