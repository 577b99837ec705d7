"""The allow list that selects the tracked devices, and device discovery."""
