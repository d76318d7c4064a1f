# From the repository's root: docker build -f deploy/Dockerfile -t hearth .
FROM golang:1.26-bookworm AS build
# Set this to 1 for an image that runs only gVisor.
ARG WITHOUT_FIRECRACKER=
WORKDIR /src
COPY . .
RUN scripts/setup gvisor firecracker && make build && scripts/dist /out

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends \
    ca-certificates debian-archive-keyring e2fsprogs erofs-utils libnss3-tools mmdebstrap mount xfsprogs xz-utils \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /out /usr/lib/hearth
RUN ln -s /usr/lib/hearth/hearth /usr/bin/hearth
ENTRYPOINT ["hearth"]
