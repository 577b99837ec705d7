"""The bridge: MQTT to Kafka, and Kafka to MQTT, Home Assistant and webhooks."""
