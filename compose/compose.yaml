# One server: Envoy on port 10000, edgeward beside it, and your application behind it on port 3000.
name: edgeward

services:
  envoy:
    image: envoyproxy/envoy:v1.40.2
    ports: ["10000:10000"]
    volumes: ["./envoy.yaml:/etc/envoy/envoy.yaml:ro"]
    networks: [default, checks]
    depends_on: [edgeward, app]
    restart: unless-stopped

  edgeward:
    build: ..
    command:
      - serve
      - --policy=/etc/edgeward
      - --listen=0.0.0.0:8081
      - --http=0.0.0.0:8080
      - --state=/var/lib/edgeward/state
    environment:
      EDGEWARD_SECRET: ${EDGEWARD_SECRET:?set it to a long random text, and keep it}
      # With one: docker compose exec edgeward /bin/edgeward status
      EDGEWARD_ADMIN_TOKEN: ${EDGEWARD_ADMIN_TOKEN:-}
    volumes:
      # The folder, since a mounted file does not follow an editor that replaces it.
      - ./policy:/etc/edgeward:ro
      - state:/var/lib/edgeward
    networks: [checks]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 20s
    restart: unless-stopped

  app:
    image: ${APP_IMAGE:?set it to your application's image}
    restart: unless-stopped

networks:
  # Whoever reaches edgeward can report a login as successful, so only Envoy shares this network.
  checks:
    internal: true

volumes:
  state:
