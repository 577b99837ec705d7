"""Adapters for third-party protocols: MQTT, vendor payloads, webhooks and WiFi scanners."""
