set -eu
case $SENTRY_URL in http://127.0.0.1:*) ;; *) exit 1 ;; esac
export PATH=$CLIENTS:$PATH SENTRY_DISABLE_UPDATE_CHECK=true SENTRY_ORG=acme SENTRY_PROJECT=app

sentry-cli info | grep ann@acme.example
sentry-cli organizations list | grep Acme
sentry-cli projects list | grep -A1 api | grep app
sentry-cli issues list | grep APP-1
sentry-cli issues resolve --id 7

sentry-cli releases new 1.0
sentry-cli releases finalize 1.0
sentry-cli deploys new --release 1.0 --env production
sentry-cli releases list --raw | grep 1.0
