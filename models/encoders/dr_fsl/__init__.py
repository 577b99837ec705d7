"""The `dr-fsl` encoder: a CSI backbone with fingerprint and distribution graph networks."""
