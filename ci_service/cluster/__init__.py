"""Many processes on one PostgreSQL. Claims, heartbeats and redelivery are PgQueuer's."""
