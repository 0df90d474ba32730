import { deepEqual, equal } from "node:assert/strict";
import * as hub from "@huggingface/hub";

const access = { hubUrl: process.env.HF_ENDPOINT, accessToken: process.env.HF_TOKEN };

const names = [];
for await (const model of hub.listModels(access)) names.push(model.name);
deepEqual(names, ["acme/a", "acme/b"]);
equal((await hub.pathsInfo({ ...access, repo: "acme/tiny", revision: "main", paths: ["config.json"] }))[0].size, 8);
const settings = await hub.downloadFile({ ...access, repo: "acme/tiny", path: "config.json", xet: false });
equal(await settings.text(), "settings");

const file = { path: "README.md", content: new Blob(["notes"]) };
const done = await hub.uploadFile({ ...access, repo: "acme/tiny", branch: "refs/pr/1", file, useXet: false });
equal(done.commit.oid, "c1");
