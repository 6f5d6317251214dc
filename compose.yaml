# Postgres and Redis for turnkeep, reachable from this machine only. See docs/deploying.md.
services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: turnkeep
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-U", "turnkeep"]
      interval: 2s
      retries: 30
    restart: unless-stopped

  redis:
    image: redis:8
    # It holds nothing that cannot be rebuilt, so it saves nothing and may evict anything.
    command: ["redis-server", "--save", "", "--maxmemory", "256mb", "--maxmemory-policy", "allkeys-lru"]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  postgres:
