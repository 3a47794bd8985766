"""What an operator needs: metrics, logs, readiness and backups."""
