#!/bin/sh
# Gives Grafana an admin password of its own at first start, then runs the command in the arguments.
set -eu

export GF_SECURITY_ADMIN_PASSWORD__FILE="$GF_PATHS_DATA/admin-password"
if [ ! -s "$GF_SECURITY_ADMIN_PASSWORD__FILE" ]; then
    password=$(head -c 24 /dev/urandom | base64)
    (umask 077 && echo "$password" > "$GF_SECURITY_ADMIN_PASSWORD__FILE")
fi
exec "$@"
