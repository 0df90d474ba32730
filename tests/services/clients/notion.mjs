import assert from "node:assert/strict";
import { Client, collectPaginatedAPI } from "@notionhq/client";

const notion = new Client({ auth: process.env.NOTION_TOKEN, baseUrl: process.env.NOTION_BASE_URL, notionVersion: "2026-03-11" });
const ids = (items) => items.map((one) => one.id);

assert.deepEqual(ids(await collectPaginatedAPI(notion.users.list, {})), ["u1", "u2"]);
assert.deepEqual(ids(await collectPaginatedAPI(notion.dataSources.query, { data_source_id: "d1" })), ["p1", "p2"]);
assert.equal((await notion.pages.create({ parent: { page_id: "p1" }, properties: {} })).id, "p3");

const upload = await notion.fileUploads.create({ filename: "a.txt" });
await notion.fileUploads.send({ file_upload_id: upload.id, file: { filename: "a.txt", data: new Blob(["the notes"]) } });
await notion.blocks.children.append({ block_id: "p1", children: [{ file: { file_upload: { id: upload.id } } }] });
await notion.pages.update({ page_id: "p1", is_locked: true });
const { cover } = await notion.pages.retrieve({ page_id: "p1" });
assert.equal(await (await fetch(cover.file.url)).text(), "the cover");
