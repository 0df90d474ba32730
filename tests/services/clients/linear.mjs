import assert from "node:assert/strict";
import { LinearClient } from "@linear/sdk";

const { LINEAR_API_KEY: apiKey, LINEAR_API_URL: apiUrl } = process.env;
const linear = new LinearClient({ apiKey, apiUrl, headers: { "public-file-urls-expire-in": "60" } });

assert.equal((await linear.viewer).displayName, "ann");
const issues = await linear.issues({ first: 1 });
while (issues.pageInfo.hasNextPage) await issues.fetchNext();
assert.deepEqual(issues.nodes.map((one) => one.identifier), ["APP-1", "APP-2"]);
assert.ok((await linear.createIssue({ teamId: "team", title: "Broken" })).success);
await assert.rejects(linear.pushSubscriptionTest(), (error) => error.status === 403);

const { uploadFile } = await linear.fileUpload("text/plain", "a.log", 7);
assert.ok((await fetch(uploadFile.uploadUrl, { method: "PUT", body: "the log" })).ok);
assert.equal(await (await fetch(issues.nodes[0].description)).text(), "the log");
