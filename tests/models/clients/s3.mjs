import { deepEqual, equal } from "node:assert/strict";
import { GetObjectCommand, PutObjectCommand, S3Client, paginateListObjectsV2 } from "@aws-sdk/client-s3";

const client = new S3Client();
const object = { Bucket: "reports", Key: "a b.txt" };

await client.send(new PutObjectCommand({ ...object, Body: "notes" }));
equal(await (await client.send(new GetObjectCommand(object))).Body.transformToString(), "notes");
const keys = [];
for await (const page of paginateListObjectsV2({ client, pageSize: 1 }, { Bucket: "reports" })) {
  keys.push(page.Contents[0].Key);
}
deepEqual(keys, ["a b.txt", "private"]);
