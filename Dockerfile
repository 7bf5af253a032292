FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
# Under the name `ratelimit`, the binary stands in for envoyproxy/ratelimit.
RUN cargo build --release --locked \
 && install -D --strip target/release/edgeward /out/bin/edgeward \
 && ln -s edgeward /out/bin/ratelimit \
 && mkdir -p /out/lib/edgeward

# The C library and the certificate authorities, with no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /out/bin/ /bin/
# A new volume for --state takes its owner from this folder.
COPY --from=build --chown=65532:65532 /out/lib/ /var/lib/
COPY LICENSE /usr/share/doc/edgeward/
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["/bin/edgeward"]
CMD ["serve", "--listen=[::]:8081", "--http=[::]:8080"]
