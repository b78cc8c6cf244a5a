# Build it in the unpacked tarball: docker build -t perfns -f share/doc/perfns/examples/kubernetes/Dockerfile .
FROM debian:stable-slim
# For --push over TLS.
RUN test -e /etc/ssl/certs/ca-certificates.crt || { \
        apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -r /var/lib/apt/lists; }
COPY bin/perfns-user /usr/bin/
ENTRYPOINT ["perfns-user"]
