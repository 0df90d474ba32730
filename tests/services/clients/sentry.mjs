import assert from "node:assert/strict";
import * as sentry from "@sentry/api";

const { SENTRY_URL: baseUrl, SENTRY_AUTH_TOKEN: auth } = process.env;
const ids = { organization_id_or_slug: "acme", project_id_or_slug: "app", issue_id: "7", version: "1.0", file_id: "3" };
const call = (operation, options) => operation({ baseUrl, auth, path: ids, throwOnError: true, ...options });

const first = await call(sentry.listAnOrganization_sIssues);
const [, next, cursor] = first.response.headers.get("link").match(/<(.*)>; rel="next".*cursor="(.*)"/);
assert.ok(next.startsWith(baseUrl) && first.response.headers.get("x-hits") === "2");
const second = await call(sentry.listAnOrganization_sIssues, { query: { cursor } });
assert.deepEqual([...first.data, ...second.data].map((one) => one.shortId), ["APP-1", "APP-2"]);

await call(sentry.updateAnIssue, { body: { assignedTo: "ann" } });
await call(sentry.bulkMutateAListOfIssues, { query: { id: 7 }, body: { status: "resolved" } });
await call(sentry.createANewReleaseForAnOrganization, { body: { version: "1.0", projects: ["app"] } });
await call(sentry.createADeploy, { body: { environment: "production" } });

await call(sentry.uploadANewOrganizationReleaseFile, { body: { name: "~/a.js.map", file: new Blob(["the map"]) } });
assert.equal((await call(sentry.retrieveAnOrganizationRelease_sFile, { query: { download: true } })).data, "the map");
