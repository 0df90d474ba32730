"""Each function is the client's side of one test."""

import gzip
import io
import sys

import boto3
from botocore.exceptions import ClientError

s3 = boto3.client("s3")


def get(key, bucket="reports", **options):
    return s3.get_object(Bucket=bucket, Key=key, **options)


def failure(call, **options):
    try:
        call(**options)
    except ClientError as error:
        return error.response
    raise AssertionError(f"{options} succeeded")


def refused(call, **options):
    return failure(call, **options)["Error"]["Code"] == "not_allowed"


def quickstart():
    assert s3.meta.region_name == "eu-west-1"
    assert "reports" in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]
    s3.put_object(Bucket="reports", Key="a.txt", Body=b"first")
    s3.upload_fileobj(io.BytesIO(b"second"), "reports", "a.txt")
    s3.copy_object(Bucket="reports", Key="b.txt", CopySource="reports/a.txt")
    copy = io.BytesIO()
    s3.download_fileobj("reports", "b.txt", copy)
    assert copy.getvalue() == b"second"
    s3.delete_object(Bucket="reports", Key="a.txt")
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket="reports", PaginationConfig={"PageSize": 1})
    assert [page["Contents"][0]["Key"] for page in pages] == ["b.txt", "private"]


def same_bytes():
    packed = gzip.compress(b"row\n" * 220)
    headers = {
        "CacheControl": "no-cache",
        "ContentDisposition": "attachment",
        "ContentEncoding": "gzip",
        "ContentLanguage": "de",
        "ContentType": "text/csv",
        "Metadata": {"by": "ann"},
        "StorageClass": "STANDARD_IA",
    }
    put = s3.put_object(Bucket="reports", Key="a.csv", Body=packed, ChecksumAlgorithm="SHA256", **headers)
    for answer in [s3.head_object(Bucket="reports", Key="a.csv"), got := get("a.csv", ChecksumMode="ENABLED")]:
        assert {name: answer.get(name) for name in headers} == headers, answer
        assert answer["ContentLength"] == len(packed)
    assert (got["Body"].read(), got["ChecksumSHA256"]) == (packed, put["ChecksumSHA256"])


def ranges():
    assert get("private")["ContentLength"] == 4
    part = get("private", Range="bytes=1-2")
    assert (part["Body"].read(), part["ContentLength"], part["ContentRange"]) == (b"ep", 2, "bytes 1-2/4")


def names():
    keys = ["a//b", "/rooted", "back\\slash", "100%25", "%2525", "a%2Fb", "a b+c&d=é", "folder/", "?#;", "...", "a/.b."]
    for key in keys:
        s3.put_object(Bucket="reports", Key=key, Body=key.encode())
        assert get(key)["Body"].read() == key.encode(), key
    listed = [entry["Key"] for entry in s3.list_objects_v2(Bucket="reports")["Contents"]]
    assert sorted(listed) == sorted([*keys, "private"]), listed


def without_listing():
    s3.put_object(Bucket="unlisted", Key="new", Body=b"new")
    assert get("new", "unlisted")["Body"].read() == b"new"
    assert failure(s3.put_object, Bucket="unlisted", Key="private", Body=b"lost")["Error"]["Code"] == "PreconditionFailed"
    s3.delete_object(Bucket="unlisted", Key="never")
    s3.copy_object(Bucket="reports", Key="seen", CopySource="unlisted/private")
    assert get("seen")["Body"].read() == b"kept"


def expected_owner():
    assert failure(get, key="private", ExpectedBucketOwner="1" * 12)["Error"]["Code"] == "AccessDenied"
    wrong = failure(s3.put_object, Bucket="reports", Key="private", Body=b"lost", ExpectedBucketOwner="1" * 12)
    assert wrong["Error"]["Code"] == "AccessDenied"
    assert get("private", ExpectedBucketOwner="123456789012")["Body"].read() == b"kept"


def one_bucket():
    s3.copy_object(Bucket="reports", Key="copy", CopySource="reports/private")
    assert get("copy")["Body"].read() == b"kept"
    assert refused(s3.copy_object, Bucket="reports", Key="a", CopySource="reports-2/private")
    assert refused(get, key="private", bucket="other")
    assert refused(s3.copy_object, Bucket="reports", Key="a", CopySource="other/private")
    part = {"UploadId": "1", "PartNumber": 1}
    assert refused(s3.upload_part_copy, Bucket="reports", Key="a", CopySource="other/private", **part)


def settings():
    assert refused(s3.get_bucket_policy, Bucket="reports")
    assert refused(s3.get_bucket_notification_configuration, Bucket="reports")
    assert refused(s3.put_bucket_policy, Bucket="reports", Policy="{}")
    private = {"Bucket": "reports", "Key": "private"}
    assert refused(s3.put_object_acl, **private, ACL="public-read")
    assert refused(s3.put_object_legal_hold, **private, LegalHold={"Status": "ON"})
    assert refused(s3.restore_object, **private)
    assert "x-amz-grant-read" in failure(s3.put_object, **private, GrantRead="id=stranger")["Error"]["Message"]
    tags = [{"Key": "team", "Value": "a"}]
    s3.put_object_tagging(**private, Tagging={"TagSet": tags})
    assert s3.get_object_tagging(**private)["TagSet"] == tags


globals()[sys.argv[1]]()
