# Builds an image with kvd and kvctl. docs/guides/kubernetes.md shows how to run it.
FROM golang:1.26 AS build
WORKDIR /src
# The image's Go may be older than the one that go.mod asks for.
ENV GOTOOLCHAIN=auto
COPY go.mod go.sum ./
RUN go mod download
COPY . .
# The empty directory gives a new volume its owner.
RUN CGO_ENABLED=0 go build -trimpath -ldflags="-s -w" -o out/bin/ ./cmd/kvd ./cmd/kvctl && mkdir out/data

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /src/out/bin/ /usr/local/bin/
COPY --from=build --chown=65532:65532 /src/out/data/ /data/
# Kubernetes can tell that the user is not root only from a number.
USER 65532:65532
ENV HEATSINK_DATA_DIR=/data/heatsink
VOLUME /data
# kvd listens on loopback unless it is given --listen, with certificates or --insecure.
EXPOSE 7400 7401
ENTRYPOINT ["kvd"]
