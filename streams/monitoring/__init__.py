"""The HTTP endpoints for metrics, liveness and readiness."""
