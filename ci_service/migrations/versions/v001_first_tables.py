"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "001"
down_revision = None

# Text sorts by its bytes in both stores.
_TEXT = sa.String().with_variant(sa.String(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "audit",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("at", sa.Float(), nullable=False),
        sa.Column("actor", _TEXT, nullable=False),
        sa.Column("action", _TEXT, nullable=False),
        sa.Column("target", _TEXT, nullable=False),
        sa.Column("repo_id", sa.Integer(), nullable=True),
        sa.Column("details", sa.JSON(), nullable=False),
        sa.Column("outcome", _TEXT, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("audit_by_actor", "audit", ["actor", "at"], unique=False)
    op.create_index("audit_by_repo", "audit", ["repo_id", "id"], unique=False)
    op.create_table(
        "github_app",
        sa.Column("id", sa.BigInteger(), nullable=False),
        sa.Column("slug", _TEXT, nullable=False),
        sa.Column("owner", _TEXT, nullable=False),
        sa.Column("url", _TEXT, nullable=False),
        sa.Column("client_id", _TEXT, nullable=True),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("private_key", sa.LargeBinary(), nullable=False),
        sa.Column("webhook_secret", sa.LargeBinary(), nullable=True),
        sa.Column("client_secret", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "github_app_setups",
        sa.Column("digest", _TEXT, nullable=False),
        sa.Column("name", _TEXT, nullable=False),
        sa.Column("organization", _TEXT, nullable=True),
        sa.Column("public", sa.Boolean(), nullable=False),
        sa.Column("actor", _TEXT, nullable=False),
        sa.Column("expires_at", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_table(
        "image_sources",
        sa.Column("image", _TEXT, nullable=False),
        sa.Column("host", _TEXT, nullable=False),
        sa.PrimaryKeyConstraint("image", "host"),
    )
    op.create_table(
        "installations",
        sa.Column("id", sa.BigInteger(), nullable=False),
        sa.Column("account", _TEXT, nullable=False),
        sa.Column("first_account", _TEXT, nullable=False),
        sa.Column("state", _TEXT, nullable=False),
        sa.Column("changed_at", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "keyring",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("has_leftovers", sa.Boolean(), nullable=False),
        sa.Column("signing_key", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "notifications",
        sa.Column("name", _TEXT, nullable=False),
        sa.Column("host", _TEXT, nullable=False),
        sa.Column("repo_ids", sa.JSON(), nullable=True),
        sa.Column("events", sa.JSON(), nullable=False),
        sa.Column("updated_at", sa.Float(), nullable=False),
        sa.Column("url", sa.LargeBinary(), nullable=False),
        sa.Column("secret", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "outbox",
        sa.Column("key", _TEXT, nullable=False),
        sa.Column("service", _TEXT, nullable=False),
        sa.Column("destination", _TEXT, nullable=False),
        sa.Column("run_id", _TEXT, nullable=False),
        sa.Column("facts", sa.JSON(), nullable=False),
        sa.Column("progress", sa.JSON(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("changed_at", sa.Float(), nullable=False),
        sa.Column("due_at", sa.Float(), nullable=True),
        sa.Column("keep_until", sa.Float(), nullable=False),
        sa.Column("faults", sa.Integer(), nullable=False),
        sa.Column("refusals", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index(op.f("ix_outbox_due_at"), "outbox", ["due_at"], unique=False)
    op.create_index(op.f("ix_outbox_keep_until"), "outbox", ["keep_until"], unique=False)
    op.create_table(
        "private_images",
        sa.Column("repository", _TEXT, nullable=False),
        sa.Column("version", _TEXT, nullable=False),
        sa.PrimaryKeyConstraint("repository", "version"),
    )
    op.create_table(
        "repos",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", _TEXT, nullable=False),
        sa.Column("folded_name", _TEXT, nullable=False),
        sa.Column("forge", _TEXT, nullable=False),
        sa.Column("forge_id", sa.BigInteger(), nullable=True),
        sa.Column("id_confirmed", sa.Boolean(), nullable=False),
        sa.Column("trusted_name", _TEXT, nullable=False),
        sa.Column("former_names", sa.JSON(), nullable=False),
        sa.Column("heard_name", _TEXT, nullable=True),
        sa.Column("check_at", sa.Float(), nullable=True),
        sa.Column("suspended_installation_id", sa.BigInteger(), nullable=True),
        sa.Column("installation_id", sa.BigInteger(), nullable=True),
        sa.Column("clone_url", _TEXT, nullable=False),
        sa.Column("webhook_secret", sa.LargeBinary(), nullable=False),
        sa.Column("credentials", sa.LargeBinary(), nullable=True),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("folded_name"),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_repos_check_at"), "repos", ["check_at"], unique=False)
    op.create_index(op.f("ix_repos_forge_id"), "repos", ["forge_id"], unique=False)
    op.create_table(
        "reservations",
        sa.Column("label", _TEXT, nullable=False),
        sa.Column("repo_id", sa.Integer(), nullable=False),
        sa.Column("environment", _TEXT, nullable=False),
        sa.PrimaryKeyConstraint("label"),
    )
    op.create_table(
        "runs",
        sa.Column("id", _TEXT, nullable=False),
        sa.Column("status", _TEXT, nullable=False),
        sa.Column("token", sa.Integer(), nullable=False),
        sa.Column("scope", _TEXT, nullable=False),
        sa.Column("owner", _TEXT, nullable=False),
        sa.Column("key", _TEXT, nullable=True),
        sa.Column("origin", _TEXT, nullable=True),
        sa.Column("seed", _TEXT, nullable=False),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("began_at", sa.Float(), nullable=False),
        sa.Column("queued_at", sa.Float(), nullable=True),
        sa.Column("finished_at", sa.Float(), nullable=True),
        sa.Column("wake_at", sa.Float(), nullable=True),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("paused_at", sa.Float(), nullable=True),
        sa.Column("files_expired", sa.Boolean(), nullable=False),
        sa.Column("faults", sa.Integer(), nullable=False),
        sa.Column("worker", _TEXT, nullable=True),
        sa.Column("takeovers", sa.Integer(), nullable=False),
        sa.Column("printed", sa.Integer(), nullable=False),
        sa.Column("printed_bytes", sa.Integer(), nullable=False),
        sa.Column("failed_step", _TEXT, nullable=True),
        sa.Column("error", _TEXT, nullable=True),
        sa.Column("output", _TEXT, nullable=True),
        sa.Column("params", _TEXT, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "runs_by_end",
        "runs",
        ["files_expired", "finished_at"],
        unique=False,
        sqlite_where=sa.text("finished_at IS NOT NULL"),
        postgresql_where=sa.text("finished_at IS NOT NULL"),
    )
    op.create_index(
        "runs_by_key",
        "runs",
        ["owner", "key"],
        unique=True,
        sqlite_where=sa.text("key IS NOT NULL"),
        postgresql_where=sa.text("key IS NOT NULL"),
    )
    op.create_index("runs_by_scope", "runs", ["scope", "id"], unique=False)
    op.create_index("runs_by_status", "runs", ["status", "id"], unique=False)
    op.create_index(
        "runs_by_wake",
        "runs",
        ["wake_at"],
        unique=False,
        sqlite_where=sa.text("wake_at IS NOT NULL"),
        postgresql_where=sa.text("wake_at IS NOT NULL"),
    )
    op.create_table(
        "storage",
        sa.Column("scope", _TEXT, nullable=False),
        sa.Column("space", _TEXT, nullable=False),
        sa.Column("key", _TEXT, nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("value", _TEXT, nullable=False),
        sa.PrimaryKeyConstraint("scope", "space", "key"),
    )
    op.create_table(
        "storage_spaces",
        sa.Column("scope", _TEXT, nullable=False),
        sa.Column("space", _TEXT, nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("abandoned_at", sa.Float(), nullable=True),
        sa.PrimaryKeyConstraint("scope", "space"),
    )
    op.create_table(
        "store_owner",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("token", _TEXT, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "tenants",
        sa.Column("id", _TEXT, nullable=False),
        sa.Column("version", _TEXT, nullable=False),
        sa.Column("updated_at", sa.Float(), nullable=False),
        sa.Column("fetch_log", _TEXT, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "token_names", sa.Column("folded_name", _TEXT, nullable=False), sa.PrimaryKeyConstraint("folded_name")
    )
    op.create_table(
        "tokens",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", _TEXT, nullable=False),
        sa.Column("folded_name", _TEXT, nullable=False),
        sa.Column("digest", _TEXT, nullable=False),
        sa.Column("role", _TEXT, nullable=False),
        sa.Column("scoped", sa.Boolean(), nullable=False),
        sa.Column("created_by", _TEXT, nullable=False),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("expires_at", sa.Float(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("digest"),
        sa.UniqueConstraint("folded_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "workers",
        sa.Column("id", _TEXT, nullable=False),
        sa.Column("name", _TEXT, nullable=False),
        sa.Column("labels", sa.JSON(), nullable=False),
        sa.Column("slots", sa.Integer(), nullable=False),
        sa.Column("runs", sa.Integer(), nullable=False),
        sa.Column("draining", sa.Boolean(), nullable=False),
        sa.Column("seen_at", sa.Float(), nullable=False),
        sa.Column("fresh_until", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "artifacts",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("run_id", _TEXT, nullable=False),
        sa.Column("step", sa.Integer(), nullable=False),
        sa.Column("step_started_at", sa.Float(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("path", _TEXT, nullable=False),
        sa.Column("source", sa.LargeBinary(), nullable=False),
        sa.Column("kind", _TEXT, nullable=False),
        sa.Column("mode", sa.Integer(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("modified_at", sa.Float(), nullable=False),
        sa.Column("target", sa.LargeBinary(), nullable=True),
        sa.Column("blob", _TEXT, nullable=True),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("artifacts_by_path", "artifacts", ["run_id", "path"], unique=False)
    op.create_index("artifacts_by_run", "artifacts", ["run_id", "id"], unique=False)
    op.create_index("artifacts_by_step", "artifacts", ["run_id", "step", "size"], unique=False)
    op.create_table(
        "builds",
        sa.Column("run_id", _TEXT, nullable=False),
        sa.Column("repo_id", sa.Integer(), nullable=False),
        sa.Column("event_key", _TEXT, nullable=True),
        sa.Column("parent", _TEXT, nullable=True),
        sa.Column("trigger", _TEXT, nullable=False),
        sa.Column("ref", _TEXT, nullable=False),
        sa.Column("sha", _TEXT, nullable=False),
        sa.Column("sha_is_commit", sa.Boolean(), nullable=False),
        sa.Column("default_branch", _TEXT, nullable=False),
        sa.Column("actor", _TEXT, nullable=False),
        sa.Column("subject", _TEXT, nullable=True),
        sa.Column("before", _TEXT, nullable=True),
        sa.Column("happened_at", sa.Float(), nullable=True),
        sa.Column("base_sha", _TEXT, nullable=True),
        sa.Column("from_fork", sa.Boolean(), nullable=False),
        sa.Column("supersedable", sa.Boolean(), nullable=True),
        sa.Column("facts", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("skip_reason", _TEXT, nullable=True),
        sa.Column("end_reason", _TEXT, nullable=True),
        sa.ForeignKeyConstraint(
            ["repo_id"],
            ["repos.id"],
        ),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id"),
        sa.UniqueConstraint("repo_id", "event_key"),
    )
    op.create_index("builds_by_commit", "builds", ["repo_id", "sha"], unique=False)
    op.create_index("builds_by_ref", "builds", ["repo_id", "ref", "run_id"], unique=False)
    op.create_index("builds_by_repo", "builds", ["repo_id", "run_id"], unique=False)
    op.create_table(
        "cache_entries",
        sa.Column("name", _TEXT, nullable=False),
        sa.Column("repo_id", sa.Integer(), nullable=False),
        sa.Column("key", _TEXT, nullable=False),
        sa.Column("ref", _TEXT, nullable=False),
        sa.Column("sha", _TEXT, nullable=False),
        sa.Column("secrets", sa.JSON(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("used_at", sa.Float(), nullable=False),
        sa.Column("details", _TEXT, nullable=False),
        sa.ForeignKeyConstraint(["repo_id"], ["repos.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_index("cache_entries_by_key", "cache_entries", ["repo_id", "key", "ref", "created_at"], unique=False)
    op.create_index("cache_entries_by_use", "cache_entries", ["used_at", "size"], unique=False)
    op.create_table(
        "catch_ups",
        sa.Column("hook", _TEXT, nullable=False),
        sa.Column("repo_id", sa.Integer(), nullable=True),
        sa.Column("done_until", sa.Float(), nullable=False),
        sa.ForeignKeyConstraint(["repo_id"], ["repos.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("hook"),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("repo_id", sa.Integer(), nullable=True),
        sa.Column("guid", _TEXT, nullable=True),
        sa.Column("event", _TEXT, nullable=False),
        sa.Column("action", _TEXT, nullable=True),
        sa.Column("by_app", sa.Boolean(), nullable=False),
        sa.Column("caught_up", sa.Boolean(), nullable=False),
        sa.Column("received_at", sa.Float(), nullable=False),
        sa.Column("run_id", _TEXT, nullable=True),
        sa.Column("reason", _TEXT, nullable=True),
        sa.ForeignKeyConstraint(["repo_id"], ["repos.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("deliveries_by_repo", "deliveries", ["repo_id", "id"], unique=False)
    op.create_table(
        "deployments",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("repo_id", sa.Integer(), nullable=False),
        sa.Column("environment", _TEXT, nullable=False),
        sa.Column("run_id", _TEXT, nullable=False),
        sa.Column("is_open", sa.Boolean(), nullable=False),
        sa.Column("step", _TEXT, nullable=False),
        sa.Column("sha", _TEXT, nullable=False),
        sa.Column("ref", _TEXT, nullable=False),
        sa.Column("actor", _TEXT, nullable=False),
        sa.Column("summary", _TEXT, nullable=True),
        sa.Column("state", _TEXT, nullable=False),
        sa.Column("verdicts", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("expires_at", sa.Float(), nullable=False),
        sa.Column("started_at", sa.Float(), nullable=True),
        sa.Column("finished_at", sa.Float(), nullable=True),
        sa.ForeignKeyConstraint(["repo_id"], ["repos.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("deployments_by_environment", "deployments", ["repo_id", "environment", "id"], unique=False)
    op.create_index(
        "deployments_by_state", "deployments", ["state", "repo_id", "environment", "started_at"], unique=False
    )
    op.create_index(op.f("ix_deployments_run_id"), "deployments", ["run_id"], unique=False)
    op.create_table(
        "environments",
        sa.Column("repo_id", sa.Integer(), nullable=False),
        sa.Column("name", _TEXT, nullable=False),
        sa.Column("refs", sa.JSON(), nullable=True),
        sa.Column("approvers", sa.JSON(), nullable=False),
        sa.Column("required_approvals", sa.Integer(), nullable=False),
        sa.Column("approval_timeout", sa.Float(), nullable=False),
        sa.Column("updated_at", sa.Float(), nullable=False),
        sa.ForeignKeyConstraint(["repo_id"], ["repos.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("repo_id", "name"),
    )
    op.create_table(
        "events",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("run_id", _TEXT, nullable=False),
        sa.Column("step", sa.Integer(), nullable=True),
        sa.Column("type", _TEXT, nullable=False),
        sa.Column("verdict", _TEXT, nullable=True),
        sa.Column("sender", _TEXT, nullable=False),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("payload", _TEXT, nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("events_by_step", "events", ["run_id", "step", "type", "id"], unique=False)
    op.create_table(
        "github_token_rules",
        sa.Column("repo_id", sa.Integer(), nullable=False),
        sa.Column("name", _TEXT, nullable=False),
        sa.Column("refs", sa.JSON(), nullable=True),
        sa.Column("environment", _TEXT, nullable=True),
        sa.Column("permissions", sa.JSON(), nullable=False),
        sa.Column("updated_at", sa.Float(), nullable=False),
        sa.ForeignKeyConstraint(["repo_id"], ["repos.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("repo_id", "name"),
    )
    op.create_table(
        "given_secrets",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("run_id", _TEXT, nullable=False),
        sa.Column("repo_id", sa.Integer(), nullable=False),
        sa.Column("name", _TEXT, nullable=False),
        sa.Column("value", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_given_secrets_run_id"), "given_secrets", ["run_id"], unique=False)
    op.create_table(
        "holds",
        sa.Column("run_id", _TEXT, nullable=False),
        sa.Column("expires_at", sa.Float(), nullable=False),
        sa.Column("verdict", _TEXT, nullable=True),
        sa.Column("words", _TEXT, nullable=True),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id"),
    )
    op.create_table(
        "locks",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("key", _TEXT, nullable=False),
        sa.Column("run_id", _TEXT, nullable=False),
        sa.Column("step", sa.Integer(), nullable=True),
        sa.Column("generation", sa.Integer(), nullable=True),
        sa.Column("held", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_locks_run_id"), "locks", ["run_id"], unique=False)
    op.create_index("locks_by_key", "locks", ["key", "id"], unique=False)
    op.create_table(
        "logs",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("run_id", _TEXT, nullable=False),
        sa.Column("kind", _TEXT, nullable=False),
        sa.Column("step", sa.Integer(), nullable=True),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("logs_by_run", "logs", ["run_id", "id"], unique=False)
    op.create_table(
        "presses",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("run_id", _TEXT, nullable=False),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("identifier", _TEXT, nullable=False),
        sa.Column("login", _TEXT, nullable=False),
        sa.Column("guid", _TEXT, nullable=True),
        sa.Column("key", _TEXT, nullable=True),
        sa.Column("pressed_at", sa.Float(), nullable=False),
        sa.Column("due_at", sa.Float(), nullable=True),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_presses_due_at"), "presses", ["due_at"], unique=False)
    op.create_index(op.f("ix_presses_run_id"), "presses", ["run_id"], unique=False)
    op.create_table(
        "pulls",
        sa.Column("repo_id", sa.Integer(), nullable=False),
        sa.Column("ref", _TEXT, nullable=False),
        sa.Column("branch", _TEXT, nullable=True),
        sa.Column("happened_at", sa.Float(), nullable=True),
        sa.ForeignKeyConstraint(["repo_id"], ["repos.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("repo_id", "ref"),
    )
    op.create_index(op.f("ix_pulls_branch"), "pulls", ["branch"], unique=False)
    op.create_table(
        "registries",
        sa.Column("repo_id", sa.Integer(), nullable=False),
        sa.Column("host", _TEXT, nullable=False),
        sa.Column("username", _TEXT, nullable=False),
        sa.Column("refs", sa.JSON(), nullable=True),
        sa.Column("updated_at", sa.Float(), nullable=False),
        sa.Column("password", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["repo_id"], ["repos.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("repo_id", "host"),
    )
    op.create_table(
        "schedules",
        sa.Column("repo_id", sa.Integer(), nullable=False),
        sa.Column("name", _TEXT, nullable=False),
        sa.Column("cron", _TEXT, nullable=False),
        sa.Column("timezone", _TEXT, nullable=False),
        sa.Column("branch", _TEXT, nullable=False),
        sa.Column("sha", _TEXT, nullable=False),
        sa.Column("next_at", sa.Float(), nullable=False),
        sa.ForeignKeyConstraint(["repo_id"], ["repos.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("repo_id", "name"),
    )
    op.create_index(op.f("ix_schedules_next_at"), "schedules", ["next_at"], unique=False)
    op.create_table(
        "secrets",
        sa.Column("repo_id", sa.Integer(), nullable=False),
        sa.Column("name", _TEXT, nullable=False),
        sa.Column("environment", _TEXT, nullable=False),
        sa.Column("refs", sa.JSON(), nullable=True),
        sa.Column("updated_at", sa.Float(), nullable=False),
        sa.Column("value", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["repo_id"], ["repos.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("repo_id", "name", "environment"),
    )
    op.create_table(
        "sessions",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("digest", _TEXT, nullable=False),
        sa.Column("actor", _TEXT, nullable=False),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("expires_at", sa.Float(), nullable=False),
        sa.Column("token_id", sa.Integer(), nullable=True),
        sa.Column("admin_mark", _TEXT, nullable=True),
        sa.Column("person_id", sa.BigInteger(), nullable=True),
        sa.Column("roles", sa.JSON(), nullable=True),
        sa.Column("checked_at", sa.Float(), nullable=True),
        sa.Column("forge_token", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("digest"),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_sessions_expires_at"), "sessions", ["expires_at"], unique=False)
    op.create_index(op.f("ix_sessions_token_id"), "sessions", ["token_id"], unique=False)
    op.create_table(
        "sources",
        sa.Column("tenant_id", _TEXT, nullable=False),
        sa.Column("version", _TEXT, nullable=False),
        sa.Column("text", _TEXT, nullable=False),
        sa.ForeignKeyConstraint(["tenant_id"], ["tenants.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("tenant_id", "version"),
    )
    op.create_table(
        "steps",
        sa.Column("run_id", _TEXT, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("name", _TEXT, nullable=False),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.Column("kind", _TEXT, nullable=False),
        sa.Column("after", sa.JSON(), nullable=False),
        sa.Column("started_at", sa.Float(), nullable=False),
        sa.Column("status", _TEXT, nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("cached", sa.Boolean(), nullable=False),
        sa.Column("allowed_failure", sa.Boolean(), nullable=False),
        sa.Column("unsafe", sa.JSON(), nullable=False),
        sa.Column("logged", sa.JSON(), nullable=False),
        sa.Column("finished_at", sa.Float(), nullable=True),
        sa.Column("wake_at", sa.Float(), nullable=True),
        sa.Column("event_type", _TEXT, nullable=True),
        sa.Column("environment", _TEXT, nullable=True),
        sa.Column("position", sa.Integer(), nullable=True),
        sa.Column("undoes", sa.Integer(), nullable=True),
        sa.Column("key", _TEXT, nullable=True),
        sa.Column("carried", sa.Boolean(), nullable=False),
        sa.Column("discarded", sa.Boolean(), nullable=False),
        sa.Column("layers", sa.JSON(), nullable=False),
        sa.Column("failed_layers", sa.JSON(), nullable=False),
        sa.Column("conflicts", sa.JSON(), nullable=False),
        sa.Column("command", sa.JSON(), nullable=True),
        sa.Column("failure", _TEXT, nullable=True),
        sa.Column("value", _TEXT, nullable=True),
        sa.Column("beside", sa.Integer(), nullable=True),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "number"),
    )
    op.create_table(
        "test_reports",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("run_id", _TEXT, nullable=False),
        sa.Column("step", sa.Integer(), nullable=False),
        sa.Column("step_started_at", sa.Float(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("path", _TEXT, nullable=False),
        sa.Column("context", sa.LargeBinary(), nullable=False),
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("complete", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_test_reports_context"), "test_reports", ["context"], unique=False)
    op.create_index("test_reports_by_step", "test_reports", ["run_id", "step"], unique=False)
    op.create_table(
        "token_repos",
        sa.Column("token_id", sa.Integer(), nullable=False),
        sa.Column("repo_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["repo_id"], ["repos.id"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("token_id", "repo_id"),
    )
    op.create_table(
        "cache_uses",
        sa.Column("entry", _TEXT, nullable=False),
        sa.Column("run_id", _TEXT, nullable=False),
        sa.ForeignKeyConstraint(["entry"], ["cache_entries.name"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("entry", "run_id"),
    )
    op.create_index(op.f("ix_cache_uses_run_id"), "cache_uses", ["run_id"], unique=False)
    op.create_table(
        "test_results",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("report_id", sa.Integer(), nullable=False),
        sa.Column("identity", sa.LargeBinary(), nullable=False),
        sa.Column("suite", _TEXT, nullable=False),
        sa.Column("classname", _TEXT, nullable=False),
        sa.Column("name", _TEXT, nullable=False),
        sa.Column("status", _TEXT, nullable=False),
        sa.Column("rerun", sa.Boolean(), nullable=False),
        sa.Column("duration", sa.Float(), nullable=True),
        sa.Column("message", _TEXT, nullable=True),
        sa.Column("file", _TEXT, nullable=True),
        sa.Column("line", sa.Integer(), nullable=True),
        sa.ForeignKeyConstraint(["report_id"], ["test_reports.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_test_results_report_id"), "test_results", ["report_id"], unique=False)
    op.create_index("test_results_by_identity", "test_results", ["identity", "status"], unique=False)
    op.create_index(
        "test_results_failed",
        "test_results",
        ["report_id", "status", "rerun"],
        unique=False,
        sqlite_where=sa.text("(test_results.rerun OR test_results.status IN ('failed', 'errored'))"),
        postgresql_where=sa.text("(test_results.rerun OR test_results.status IN ('failed', 'errored'))"),
    )
