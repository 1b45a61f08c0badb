#!/bin/sh
# Writes a sandbox's CA bundle. Tools use it in place of the image's public roots, so it holds those too.
set -eu
for roots in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem /etc/ssl/cert.pem; do
  if [ -r "$roots" ]; then
    cat "$roots"
    break
  fi
done >/trust/ca-bundle.pem
printf '\n%s\n' "$AUTHORITIES" >>/trust/ca-bundle.pem
