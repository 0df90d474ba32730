import { deepEqual, equal } from "node:assert/strict";
import * as hub from "@huggingface/hub";

// The library takes only a token that starts with hf_.
const access = { hubUrl: process.env.HF_ENDPOINT, accessToken: `hf_${process.env.HF_TOKEN}` };

const names = [];
for await (const model of hub.listModels(access)) names.push(model.name);
deepEqual(names, ["acme/a", "acme/b"]);
equal((await hub.pathsInfo({ ...access, repo: "acme/tiny", revision: "main", paths: ["config.json"] }))[0].size, 8);

const file = { path: "README.md", content: new Blob(["notes"]) };
const done = await hub.uploadFile({ ...access, repo: "acme/tiny", branch: "refs/pr/1", file, useXet: false });
equal(done.commit.oid, "c1");
