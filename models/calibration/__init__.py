"""Recalibration: merge RSSI shots of different dates and scanners into current prototypes.

`calibrator` runs the steps: `visits` (segmentation), `scanners` (scanner types), `epochs` (change point detection),
`prediction`, `association` (data association) and `history` (prototype update). See docs/recalibration.md.
"""
