import io, os, stripe

stripe.enable_telemetry = False
base = os.environ["STRIPE_API_BASE"]
stripe.api_key, stripe.api_base, stripe.upload_api_base = os.environ["STRIPE_API_KEY"], base, base
client = stripe.StripeClient(stripe.api_key, base_addresses={"api": base, "files": base}).v1

assert [one.id for one in client.customers.list().auto_paging_iter()] == ["cus_1", "cus_2"]
intents = list(stripe.PaymentIntent.list().auto_paging_iter())
assert [one.id for one in intents] == ["pi_1", "pi_2"]
found = client.payment_intents.search({"query": "amount>1"}).auto_paging_iter()
assert [one.id for one in found] == ["pi_1", "pi_2"]
print(intents, client.payment_intents.retrieve("pi_1"), client.customers.payment_sources.list("cus_1"))
print(client.charges.retrieve("ch_1", {"expand": ["payment_intent"]}))

assert stripe.Customer.retrieve("cus_3", stripe_account="acct_1").name == "Connected"
assert client.balance.retrieve(options={"stripe_context": "acct_2", "stripe_version": "2024-06-20"}).livemode
refund = stripe.Refund.create(charge="ch_1", stripe_account="acct_1", idempotency_key="once")
assert refund.last_response.idempotency_key == "once" and refund.last_response.request_id == "req_1"
assert stripe.Customer.delete("cus_3", stripe_account="acct_1").deleted
try:
    stripe.Invoice.pay("in_1")
    raise SystemExit("paid")
except stripe.CardError as error:
    assert error.code == "card_declined" and error.headers["stripe-should-retry"] == "false"
    print(error.http_body)

print(client.files.create({"purpose": "dispute_evidence", "file": io.BytesIO(b"the evidence")}))
contents = stripe.new_default_http_client().request("get", base + "/v1/files/file_1/contents", {"Authorization": "Bearer " + stripe.api_key})
assert contents[0] == b"the evidence"
