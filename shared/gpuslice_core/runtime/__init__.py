"""What every service process needs: logs, health, metrics, and supervised tasks."""
