import assert from "node:assert/strict";
import { Vercel } from "@vercel/sdk";

const vercel = new Vercel({ bearerToken: process.env.VERCEL_TOKEN, serverURL: process.env.VERCEL_API_URL });
const show = (value) => (console.log(JSON.stringify(value)), value);

const first = show(await vercel.projects.getProjects({ teamId: "team_1" }));
const second = show(await vercel.projects.getProjects({ teamId: "team_1", from: first.pagination.next }));
assert.deepEqual([...first.projects, ...second.projects].map((one) => one.name), ["web", "docs"]);
assert.deepEqual(show(await vercel.projects.getProjects({})).map((one) => one.name), ["own"]);
assert.equal(show(await vercel.projects.getProject({ idOrName: "web" })).link.repo, "web");
assert.equal(show(await vercel.teams.getTeams({})).teams[0].slug, "acme");
assert.equal((await vercel.deployments.getDeployments({})).deployments[0].readyState, "READY");

await vercel.deployments.uploadFile({ xVercelDigest: "a".repeat(40), requestBody: new TextEncoder().encode("the page") });
const files = [{ file: "index.html", sha: "a".repeat(40), size: 8 }];
const made = show(await vercel.deployments.createDeployment({ requestBody: { name: "web", files } }));
const read = show(await vercel.deployments.getDeployment({ idOrUrl: made.id }));
const cancelled = show(await vercel.deployments.cancelDeployment({ id: made.id }));
for (const one of [made, read, cancelled]) assert.deepEqual([one.id, one.plan, one.public], ["dpl_1", "pro", true]);
await vercel.deployments.getDeploymentFileContents({ id: made.id, fileId: "file_1" });
