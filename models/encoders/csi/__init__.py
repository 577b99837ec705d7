"""The `auto-csi` encoder, and the position estimation that the CSI encoders share."""
