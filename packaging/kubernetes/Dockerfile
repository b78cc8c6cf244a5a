# Build it in the unpacked tarball: docker build -t perfns -f share/doc/perfns/examples/kubernetes/Dockerfile .
FROM debian:stable-slim
COPY bin/perfns-user /usr/bin/
ENTRYPOINT ["perfns-user"]
