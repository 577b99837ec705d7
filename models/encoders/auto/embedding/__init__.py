"""The meta-learned embedding of `auto`, which scores a frame against grid points on any site without retraining.

One network embeds each reading, and another each cell (grid point and anchor) of the radio map. Both are shared by all
anchors, and their products are averaged over the frame's anchors, so the number and order of anchors do not matter. A
third network, the head, turns these averages into a logit. `features` has the inputs, and `scoring` the
inference. The package `meta_training` produces the weights.
"""
