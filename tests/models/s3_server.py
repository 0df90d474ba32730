"""moto, with what it lacks of S3: a check of each signature, and a key with few rights.

Arguments: the port and the secret key. In the bucket `unlisted` the key lacks s3:ListBucket,
so a missing object gives 403, and it may not read an object named `private`.
"""

import sys
from urllib.parse import quote, unquote

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from moto.server import create_backend_app
from werkzeug import Request, Response, run_simple

port, secret = sys.argv[1:]
moto = create_backend_app("s3")
store = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
for bucket in ["reports", "other", "unlisted"]:
    store.create_bucket(bucket, "eu-west-1")
    store.put_object(bucket, "private", b"kept")


def is_signed(request):
    fields = dict(field.strip().split("=") for field in request.headers["authorization"].split(" ", 1)[1].split(","))
    names = fields["SignedHeaders"].split(";")
    if any(name.startswith("x-amz-") and name not in names for name in map(str.lower, request.headers.keys())):
        return False
    path, _, query = request.environ["RAW_URI"].partition("?")
    url = f"http://{request.host}{quote(unquote(path))}?{query}"
    again = AWSRequest(request.method, url, {name: request.headers[name] for name in names})
    again.context["timestamp"] = request.headers["x-amz-date"]
    signer = S3SigV4Auth(Credentials("AKIAEXAMPLE", secret), "s3", "eu-west-1")
    return fields["Signature"] == signer.signature(signer.string_to_sign(again, signer.canonical_request(again)), again)


def refusal(code):
    return Response(f"<Error><Code>{code}</Code></Error>", 403, mimetype="application/xml")


def serve(environ, start):
    request = Request(environ)
    if not is_signed(request):
        return refusal("SignatureDoesNotMatch")(environ, start)
    if request.headers.get("x-amz-expected-bucket-owner", DEFAULT_ACCOUNT_ID) != DEFAULT_ACCOUNT_ID:
        return refusal("AccessDenied")(environ, start)
    response = Response.from_app(moto, environ)
    hidden = response.status_code == 404 or request.path.endswith("/private")
    if request.method in ("GET", "HEAD") and request.path.startswith("/unlisted/") and hidden:
        response = refusal("AccessDenied")
    return response(environ, start)


run_simple("127.0.0.1", int(port), serve, threaded=True)
